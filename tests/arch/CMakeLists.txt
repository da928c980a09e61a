longhaul_test(arch SOURCES model_spec_test.cpp LINKS longhaul_arch)
