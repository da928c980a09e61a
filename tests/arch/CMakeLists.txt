longhaul_test(arch SOURCES arrangement_test.cpp mixtures_test.cpp model_spec_test.cpp LINKS longhaul_arch)
