longhaul_test(kernels ATEN SOURCES cpu_test.cpp delta_net_test.cpp simd_test.cpp sixteen_lanes.cpp LINKS longhaul_kernels)
set_source_files_properties(sixteen_lanes.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON COMPILE_OPTIONS -Wno-psabi)
