add_library(longhaul_faults SHARED faults.cpp)
target_link_libraries(longhaul_faults PRIVATE longhaul_options ${CMAKE_DL_LIBS})
set_target_properties(longhaul_faults PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

longhaul_test(checkpoint SOURCES checkpoint_test.cpp run_test.cpp RANKS 4 LINKS longhaul_rundir longhaul_faults)
longhaul_test(adapter_merge SOURCES adapter_merge_test.cpp LINKS longhaul_checkpoint)

# For tests/e2e/test_store.py.
add_executable(store_driver store_driver.cpp)
target_link_libraries(store_driver PRIVATE longhaul_rundir)
target_compile_options(store_driver PRIVATE -O0)
set_target_properties(store_driver PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
add_dependencies(store_driver longhaul_faults)
