longhaul_layer(generate ATEN USES train LINKS nlohmann_json::nlohmann_json)
