longhaul_layer(app ATEN USES generate report train LINKS nlohmann_json::nlohmann_json EXCLUDE "^(main|version).cpp$")

set(commit_file ${CMAKE_CURRENT_BINARY_DIR}/commit.cpp)
add_custom_target(longhaul_commit BYPRODUCTS ${commit_file} COMMENT "Reading the commit"
                  COMMAND ${CMAKE_COMMAND} -DSOURCE=${PROJECT_SOURCE_DIR} -DOUTPUT=${commit_file}
                          -P ${PROJECT_SOURCE_DIR}/cmake/Commit.cmake)

add_executable(longhaul main.cpp version.cpp ${commit_file})
target_link_libraries(longhaul PRIVATE longhaul_app MPI::MPI_CXX HDF5::HDF5)
target_compile_definitions(longhaul PRIVATE LONGHAUL_VERSION="${PROJECT_VERSION}" LONGHAUL_TORCH="${Torch_VERSION}")
if(LONGHAUL_CUDA)
  target_link_libraries(longhaul PRIVATE NCCL::nccl)
  target_compile_definitions(longhaul PRIVATE LONGHAUL_NCCL)
endif()
set_target_properties(longhaul PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
