longhaul_layer(base LINKS PkgConfig::xxhash PkgConfig::utf8proc nlohmann_json::nlohmann_json)
