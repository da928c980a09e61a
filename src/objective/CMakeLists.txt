longhaul_layer(objective ATEN USES comm nn)
