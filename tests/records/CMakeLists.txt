longhaul_test(records SOURCES forms_test.cpp targets_test.cpp LINKS longhaul_data nlohmann_json::nlohmann_json)
target_compile_definitions(records_test PRIVATE LONGHAUL_INPUTS="${PROJECT_SOURCE_DIR}/inputs")
