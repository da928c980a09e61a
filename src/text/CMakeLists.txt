longhaul_layer(text USES base LINKS PkgConfig::pcre2 PkgConfig::utf8proc nlohmann_json::nlohmann_json)
