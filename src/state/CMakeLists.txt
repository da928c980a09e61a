longhaul_layer(state ATEN USES nn comm weights)
