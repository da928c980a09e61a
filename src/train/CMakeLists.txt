longhaul_layer(train ATEN USES data model parallel state LINKS nlohmann_json::nlohmann_json)
