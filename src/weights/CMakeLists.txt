longhaul_layer(weights USES data checkpoint LINKS nlohmann_json::nlohmann_json)
