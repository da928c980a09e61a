longhaul_test(pictures SOURCES pictures_test.cpp LINKS longhaul_data nlohmann_json::nlohmann_json PkgConfig::pictures)
target_compile_definitions(pictures_test PRIVATE LONGHAUL_INPUTS="${PROJECT_SOURCE_DIR}/inputs")

add_executable(picture_driver picture_driver.cpp)
target_link_libraries(picture_driver PRIVATE longhaul_data)
target_compile_options(picture_driver PRIVATE -O0)
set_target_properties(picture_driver PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
