longhaul_layer(shards ATEN USES nn comm weights)
