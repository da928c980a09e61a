add_executable(ring_work ring_work.cpp)
target_link_libraries(ring_work PRIVATE longhaul_parallel)
longhaul_use_aten(ring_work)
set_target_properties(ring_work PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

add_executable(data_rows data_rows.cpp)
target_link_libraries(data_rows PRIVATE longhaul_data)
set_target_properties(data_rows PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

add_executable(delta_rule delta_rule.cpp)
target_link_libraries(delta_rule PRIVATE longhaul_kernels)
longhaul_use_aten(delta_rule)
set_target_properties(delta_rule PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
