longhaul_test(comm ATEN RANKS 4 SOURCES group_test.cpp LINKS longhaul_comm)
