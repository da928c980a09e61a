longhaul_layer(kernels ATEN USES base EXCLUDE "^cuda/")

# Without errno and traps the loops vectorise; their rounding is unchanged.
set_source_files_properties(cpu/loops.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON
                            COMPILE_OPTIONS "-O3;-fopenmp-simd;-fno-math-errno;-fno-trapping-math")
set_source_files_properties(cpu/threads.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON COMPILE_OPTIONS ${OpenMP_CXX_FLAGS})
target_link_libraries(longhaul_kernels PRIVATE ${OpenMP_CXX_LIBRARIES})

if(LONGHAUL_CUDA)
  add_subdirectory(cuda)
endif()
