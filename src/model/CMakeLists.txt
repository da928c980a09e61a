longhaul_layer(model ATEN USES nn)
