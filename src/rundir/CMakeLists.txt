longhaul_layer(rundir USES checkpoint LINKS nlohmann_json::nlohmann_json)
