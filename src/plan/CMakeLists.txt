longhaul_layer(plan USES config LINKS nlohmann_json::nlohmann_json)
