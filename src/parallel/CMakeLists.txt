longhaul_layer(parallel ATEN USES nn comm)
