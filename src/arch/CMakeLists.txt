longhaul_layer(arch USES config LINKS PkgConfig::pcre2 nlohmann_json::nlohmann_json)
