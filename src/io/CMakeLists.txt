longhaul_layer(io USES base LINKS HDF5::HDF5 MPI::MPI_CXX CURL::libcurl OpenSSL::Crypto nlohmann_json::nlohmann_json)
