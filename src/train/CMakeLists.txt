longhaul_layer(train ATEN USES data objective parallel rundir shards LINKS nlohmann_json::nlohmann_json)
