longhaul_layer(report USES store LINKS nlohmann_json::nlohmann_json)
