longhaul_layer(config USES base LINKS yaml-cpp::yaml-cpp PkgConfig::utf8proc nlohmann_json::nlohmann_json)
