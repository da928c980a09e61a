longhaul_layer(train ATEN USES data parallel state LINKS nlohmann_json::nlohmann_json)
