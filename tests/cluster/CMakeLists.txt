longhaul_test(cluster SOURCES cluster_test.cpp machine_test.cpp RANKS 3 LINKS longhaul_cluster)

# For tests/e2e/test_cluster.py: what ends or signals a whole process.
add_executable(cluster_driver cluster_driver.cpp)
target_link_libraries(cluster_driver PRIVATE longhaul_cluster MPI::MPI_CXX)
set_target_properties(cluster_driver PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
