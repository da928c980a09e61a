longhaul_layer(data USES plan text io cluster
               LINKS nlohmann_json::nlohmann_json PkgConfig::zstd ZLIB::ZLIB PkgConfig::pictures OpenSSL::Crypto
                     yaml-cpp::yaml-cpp)
set_source_files_properties(pictures/resize.cpp PROPERTIES COMPILE_OPTIONS -O3) # which vectorizes its loops
if(Parquet_FOUND)
  target_link_libraries(longhaul_data PRIVATE Parquet::parquet_shared)
  set_source_files_properties(readers/parquet_reader.cpp readers/arrow_reader.cpp readers/arrow_row.cpp
                              PROPERTIES COMPILE_DEFINITIONS LONGHAUL_PARQUET)
endif()
