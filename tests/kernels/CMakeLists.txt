longhaul_test(kernels ATEN SOURCES cpu_test.cpp LINKS longhaul_kernels)
