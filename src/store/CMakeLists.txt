longhaul_layer(store USES config io cluster LINKS nlohmann_json::nlohmann_json)
