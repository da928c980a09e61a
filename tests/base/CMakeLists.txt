longhaul_test(base SOURCES base_test.cpp LINKS longhaul_base)
