longhaul_test(base SOURCES base_test.cpp json_test.cpp LINKS longhaul_base nlohmann_json::nlohmann_json)
