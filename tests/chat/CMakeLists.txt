longhaul_test(chat SOURCES chat_encoder_test.cpp template_test.cpp LINKS longhaul_text nlohmann_json::nlohmann_json)

add_executable(chat_driver chat_driver.cpp)
target_link_libraries(chat_driver PRIVATE longhaul_data nlohmann_json::nlohmann_json)
target_compile_options(chat_driver PRIVATE -O0)
set_target_properties(chat_driver PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
