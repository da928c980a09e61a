longhaul_layer(generate ATEN USES data nn weights shards LINKS nlohmann_json::nlohmann_json)
