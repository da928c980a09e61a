if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  longhaul_layer(kernels ATEN USES base EXCLUDE "^cuda/")
else()
  longhaul_layer(kernels ATEN USES base EXCLUDE "^cuda/|^cpu/simd/avx")
endif()

# These are optimized in every build type: a library function that was not inlined could be linked into code that runs
# on older CPUs. The generic tuning would split some fused multiply-adds.
set_source_files_properties(cpu/simd/portable.cpp PROPERTIES COMPILE_OPTIONS "-O2;-ffp-contract=fast")
set_source_files_properties(cpu/simd/avx2.cpp PROPERTIES COMPILE_OPTIONS "-O2;-ffp-contract=fast;-mavx2;-mfma;-mtune=haswell")
set_source_files_properties(cpu/simd/avx512.cpp PROPERTIES
                            COMPILE_OPTIONS "-O2;-ffp-contract=fast;-mavx512f;-mfma;-mtune=skylake-avx512")
set_source_files_properties(cpu/simd/portable.cpp cpu/simd/avx2.cpp cpu/simd/avx512.cpp cpu/simd/routines.cpp
                            cpu/blocked_attention.cpp cpu/blocked_delta_rule.cpp cpu/blocked_product.cpp
                            PROPERTIES SKIP_PRECOMPILE_HEADERS ON SKIP_UNITY_BUILD_INCLUSION ON)

# Without errno and traps the loops vectorise; their rounding is unchanged.
set_source_files_properties(cpu/loops.cpp cpu/divergence_loops.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON
                            COMPILE_OPTIONS "-O3;-fopenmp-simd;-fno-math-errno;-fno-trapping-math")
set_source_files_properties(cpu/expand_loops.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON
                            COMPILE_OPTIONS "-O2;-ffp-contract=off") # rounds as bitsandbytes does
set_source_files_properties(cpu/threads.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON COMPILE_OPTIONS ${OpenMP_CXX_FLAGS})
target_link_libraries(longhaul_kernels PRIVATE ${OpenMP_CXX_LIBRARIES})

if(LONGHAUL_CUDA)
  add_subdirectory(cuda)
endif()
