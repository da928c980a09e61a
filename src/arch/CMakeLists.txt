longhaul_layer(arch USES config LINKS nlohmann_json::nlohmann_json)
