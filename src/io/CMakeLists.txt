longhaul_layer(io USES base LINKS HDF5::HDF5 MPI::MPI_CXX CURL::libcurl OpenSSL::Crypto nlohmann_json::nlohmann_json)

# LibTorch's header-only float types, which need nothing linked.
target_include_directories(longhaul_io SYSTEM PRIVATE $<TARGET_PROPERTY:torch,INTERFACE_INCLUDE_DIRECTORIES>)
