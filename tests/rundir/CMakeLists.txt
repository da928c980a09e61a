longhaul_test(rundir SOURCES lock_test.cpp log_test.cpp RANKS 4 LINKS longhaul_rundir longhaul_faults)
