longhaul_layer(comm ATEN USES plan cluster kernels LINKS MPI::MPI_CXX EXCLUDE "^nccl/")
