longhaul_layer(kernels ATEN USES base EXCLUDE "^cuda/")
