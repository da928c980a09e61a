longhaul_layer(nn ATEN USES plan kernels)
