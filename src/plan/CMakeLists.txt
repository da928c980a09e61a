longhaul_layer(plan USES arch LINKS nlohmann_json::nlohmann_json)
