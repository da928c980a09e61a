longhaul_layer(app ATEN USES report train LINKS nlohmann_json::nlohmann_json EXCLUDE "^main.cpp$")

add_executable(longhaul main.cpp)
target_link_libraries(longhaul PRIVATE longhaul_app)
target_compile_definitions(longhaul PRIVATE LONGHAUL_VERSION="${PROJECT_VERSION}")
set_target_properties(longhaul PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
