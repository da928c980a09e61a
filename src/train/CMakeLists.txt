longhaul_layer(train ATEN USES data parallel rundir shards LINKS nlohmann_json::nlohmann_json)
