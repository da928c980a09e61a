longhaul_layer(config USES base LINKS yaml-cpp::yaml-cpp nlohmann_json::nlohmann_json)
