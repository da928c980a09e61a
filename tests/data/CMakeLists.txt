longhaul_test(data SOURCES packing_test.cpp readers_test.cpp mixing_test.cpp samples_test.cpp cache_test.cpp
              cache_directory_test.cpp preferences_test.cpp repository_test.cpp dataset_keys_test.cpp
              LINKS longhaul_data nlohmann_json::nlohmann_json PkgConfig::zstd ZLIB::ZLIB)
longhaul_test(data_sharing SOURCES sharing_test.cpp RANKS 3 LINKS longhaul_data)
foreach(target data_test data_sharing_test)
  target_compile_definitions(${target} PRIVATE LONGHAUL_INPUTS="${PROJECT_SOURCE_DIR}/inputs")
endforeach()
longhaul_test(data_stream SOURCES stream_test.cpp LINKS longhaul_data)
target_compile_definitions(data_stream_test PRIVATE LONGHAUL_INPUTS="${PROJECT_SOURCE_DIR}/inputs")
