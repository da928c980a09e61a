longhaul_test(model ATEN SOURCES autograd_test.cpp LINKS longhaul_model)
