file(GLOB kernel_sources CONFIGURE_DEPENDS *.cu)
longhaul_cuda_library(longhaul_cuda ${kernel_sources})

file(GLOB host_sources CONFIGURE_DEPENDS *.cpp)
target_sources(longhaul_kernels PRIVATE ${host_sources})
target_link_libraries(longhaul_kernels PRIVATE longhaul_cuda ${CMAKE_DL_LIBS}) # NVTX loads a profiler at run time
set_property(SOURCE ../open_device.cpp TARGET_DIRECTORY longhaul_kernels APPEND PROPERTY COMPILE_DEFINITIONS LONGHAUL_CUDA)
