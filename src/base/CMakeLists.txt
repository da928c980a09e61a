longhaul_layer(base LINKS PkgConfig::xxhash nlohmann_json::nlohmann_json)
