# scripts/fuzz configures this folder as a project of its own, since libFuzzer needs Clang and LibTorch is not needed.
cmake_minimum_required(VERSION 3.25)
if(NOT CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
  longhaul_test(fuzz_seeds SOURCES main.cpp targets.cpp seeds_test.cpp LINKS longhaul_data)
  target_compile_definitions(fuzz_seeds_test PRIVATE SEEDS="${CMAKE_CURRENT_SOURCE_DIR}/seeds")
  return()
endif()

project(longhaul_fuzz LANGUAGES CXX)
find_package(PkgConfig REQUIRED)
find_package(nlohmann_json REQUIRED)
pkg_check_modules(libraries REQUIRED IMPORTED_TARGET libpcre2-8 libutf8proc libxxhash libzstd zlib libcrypto libjpeg
                  libpng libwebp libwebpdemux libexif yaml-cpp)

set(root ${CMAKE_CURRENT_SOURCE_DIR}/../..)
set(src ${root}/src)
file(GLOB_RECURSE folders CONFIGURE_DEPENDS ${src}/base/*.cpp ${src}/config/*.cpp ${src}/arch/*.cpp ${src}/text/*.cpp
     ${src}/data/readers/*.cpp ${src}/data/records/*.cpp ${src}/data/repository/*.cpp)
set(pictures base64 decode header resize stored)
list(TRANSFORM pictures REPLACE ".+" ${src}/data/pictures/\\0.cpp)
add_executable(fuzz main.cpp targets.cpp ${folders} ${pictures} ${src}/plan/picture.cpp ${src}/data/columns.cpp ${src}/data/record.cpp
               ${src}/data/record_reader.cpp ${src}/io/files.cpp ${src}/io/float_types.cpp ${src}/io/model_weights.cpp)
set(sanitizers -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)
target_compile_options(fuzz PRIVATE -std=c++20 -O1 -gline-tables-only -D_GLIBCXX_ASSERTIONS ${sanitizers})
target_link_options(fuzz PRIVATE ${sanitizers})
target_include_directories(fuzz PRIVATE ${root}/include ${src} ${root}/tests)
target_link_libraries(fuzz PRIVATE PkgConfig::libraries nlohmann_json::nlohmann_json)
