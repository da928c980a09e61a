longhaul_layer(report USES rundir LINKS nlohmann_json::nlohmann_json)
