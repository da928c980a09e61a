find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)

set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI REQUIRED COMPONENTS C CXX)
find_package(HDF5 1.10.7 REQUIRED COMPONENTS C)
find_package(Torch 2.10) # by its version file: an older package may fail in its own way
if(NOT Torch_FOUND)
  list(REMOVE_DUPLICATES Torch_CONSIDERED_VERSIONS)
  list(REMOVE_DUPLICATES Torch_CONSIDERED_CONFIGS)
  message(FATAL_ERROR "longhaul needs LibTorch 2.10 or later, and found '${Torch_CONSIDERED_VERSIONS}' in "
                      "'${Torch_CONSIDERED_CONFIGS}'. Unpack a newer one or install PyTorch's wheel, give its directory "
                      "in CMAKE_PREFIX_PATH, and configure with --fresh.")
endif()
find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(nlohmann_json 3.11 REQUIRED)
find_package(CURL REQUIRED)
find_package(OpenSSL 1.1 REQUIRED COMPONENTS Crypto)
find_package(yaml-cpp REQUIRED)
if(NOT TARGET yaml-cpp::yaml-cpp) # before 0.8
  add_library(yaml-cpp::yaml-cpp ALIAS yaml-cpp)
endif()

pkg_check_modules(pcre2 REQUIRED IMPORTED_TARGET libpcre2-8)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET libutf8proc)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)
pkg_check_modules(zstd REQUIRED IMPORTED_TARGET libzstd)
find_package(ZLIB REQUIRED)
pkg_check_modules(pictures REQUIRED IMPORTED_TARGET libjpeg libpng libwebp libwebpdemux libexif)

# Optional. -DCMAKE_DISABLE_FIND_PACKAGE_Parquet=ON builds without it.
find_package(Parquet CONFIG QUIET)
if(Parquet_FOUND AND (Parquet_VERSION VERSION_LESS 21 OR NOT TARGET Parquet::parquet_shared))
  set(Parquet_FOUND OFF)
endif()
if(NOT Parquet_FOUND)
  message(STATUS "Arrow's Parquet library, 21 or newer, was not found: this build will refuse Parquet files")
endif()
