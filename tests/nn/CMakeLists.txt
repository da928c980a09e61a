longhaul_test(nn ATEN SOURCES autograd_test.cpp LINKS longhaul_nn)
