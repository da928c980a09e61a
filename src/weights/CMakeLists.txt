longhaul_layer(weights USES data store LINKS nlohmann_json::nlohmann_json)
