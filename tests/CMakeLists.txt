find_package(GTest REQUIRED)

set(one_machine OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader)

add_library(longhaul_mpi_test_main STATIC support/mpi_main.cpp)
target_link_libraries(longhaul_mpi_test_main PUBLIC longhaul_cluster GTest::gmock)

# longhaul_test(NAME SOURCES file... [ATEN] [RANKS n] [LINKS library...])
# A GoogleTest program NAME_test. With RANKS it runs under mpirun, and support/mpi.hpp gives its cluster.
function(longhaul_test name)
  cmake_parse_arguments(test "ATEN" "RANKS" "SOURCES;LINKS" ${ARGN})
  add_executable(${name}_test ${test_SOURCES})
  longhaul_compile_together(${name}_test)
  target_include_directories(${name}_test PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_compile_options(${name}_test PRIVATE -O0) # test bodies take longer to optimize than to run
  target_link_libraries(${name}_test PRIVATE ${test_LINKS})
  if(test_ATEN)
    target_link_libraries(${name}_test PUBLIC torch)
    target_precompile_headers(${name}_test REUSE_FROM longhaul_test_pch)
  endif()
  if(test_RANKS)
    target_link_libraries(${name}_test PRIVATE longhaul_mpi_test_main)
    add_test(NAME ${name} COMMAND ${MPIEXEC_EXECUTABLE} --oversubscribe --bind-to none -n ${test_RANKS}
                                  $<TARGET_FILE:${name}_test>)
  else()
    target_link_libraries(${name}_test PRIVATE GTest::gmock_main)
    add_test(NAME ${name} COMMAND ${name}_test)
  endif()
  set_tests_properties(${name} PROPERTIES TIMEOUT 900 ENVIRONMENT "${one_machine}")
endfunction()

add_library(longhaul_test_pch OBJECT ${PROJECT_BINARY_DIR}/aten_pch.cpp)
target_link_libraries(longhaul_test_pch PRIVATE longhaul_options torch GTest::gmock)
target_compile_options(longhaul_test_pch PRIVATE -O0)
longhaul_precompile(longhaul_test_pch  <ATen/core/Tensor.h> <ATen/TensorOperators.h> <gmock/gmock.h>)

file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(suite ${suites})
  cmake_path(GET suite PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
