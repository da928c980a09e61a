longhaul_layer(generate ATEN USES data nn weights LINKS nlohmann_json::nlohmann_json)
