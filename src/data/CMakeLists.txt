longhaul_layer(data USES plan text io cluster
               LINKS nlohmann_json::nlohmann_json PkgConfig::utf8proc PkgConfig::zstd ZLIB::ZLIB)
