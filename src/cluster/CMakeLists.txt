longhaul_layer(cluster USES base LINKS MPI::MPI_CXX)
