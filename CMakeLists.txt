cmake_minimum_required(VERSION 3.25)
project(longhaul VERSION 0.1.0 LANGUAGES C CXX)

option(LONGHAUL_CUDA "Build the CUDA kernels and the NCCL transport" OFF)
option(LONGHAUL_TESTS "Build the tests" ON)
option(LONGHAUL_WERROR "Treat compiler warnings as errors" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

if(LONGHAUL_CUDA)
  include(cmake/Cuda.cmake)
endif()
include(cmake/Dependencies.cmake)
include(cmake/Layers.cmake)

# A folder may include only the folders before it.
foreach(layer base config plan text io cluster data store report kernels comm nn model parallel state train app)
  add_subdirectory(src/${layer})
endforeach()

if(LONGHAUL_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench)
endif()
