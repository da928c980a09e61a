# The CUDA toolchain and NCCL. Comes before LibTorch's package, which turns TORCH_CUDA_ARCH_LIST into nvcc's flags.
if(NOT DEFINED CMAKE_CUDA_HOST_COMPILER AND NOT DEFINED ENV{CUDAHOSTCXX})
  set(CMAKE_CUDA_HOST_COMPILER ${CMAKE_CXX_COMPILER})
endif()
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA_EXTENSIONS OFF)
set(CMAKE_CUDA_RUNTIME_LIBRARY Shared) # one runtime for LibTorch and for us
set(CUDA_NVRTC_SHORTHASH unused) # or LibTorch runs Python to compute it
enable_language(CUDA)
if(CMAKE_VERSION VERSION_LESS 3.25.2) # Debian 12's does not know that nvcc has C++20
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  list(APPEND CMAKE_CUDA_COMPILE_FEATURES cuda_std_20)
endif()
set(CMAKE_CUDA_ARCHITECTURES OFF)
find_package(CUDAToolkit 12.3 REQUIRED)
set(default_architectures 8.0 9.0+PTX)
if(CUDAToolkit_VERSION VERSION_GREATER_EQUAL 12.8) # the first that knows Blackwell
  list(APPEND default_architectures 10.0 12.0)
endif()
set(TORCH_CUDA_ARCH_LIST "${default_architectures}" CACHE STRING "GPU architectures to compile for")

find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${NCCL_ROOT} ENV NCCL_ROOT ENV NCCL_HOME PATH_SUFFIXES include REQUIRED)
find_library(NCCL_LIBRARY NAMES nccl libnccl.so.2 NAMES_PER_DIR HINTS ${NCCL_ROOT} ENV NCCL_ROOT ENV NCCL_HOME
             PATH_SUFFIXES lib lib64 REQUIRED)
add_library(NCCL::nccl UNKNOWN IMPORTED)
set_target_properties(NCCL::nccl PROPERTIES IMPORTED_LOCATION ${NCCL_LIBRARY}
                      INTERFACE_INCLUDE_DIRECTORIES ${NCCL_INCLUDE_DIR} INTERFACE_LINK_LIBRARIES CUDA::cudart)

# longhaul_cuda_library(NAME file.cu...)
# A kernel that spills registers or uses local memory draws a warning. Kernels may call constexpr host functions.
function(longhaul_cuda_library name)
  add_library(${name} STATIC ${ARGN})
  target_link_libraries(${name} PUBLIC longhaul_base CUDA::cudart)
  target_compile_options(${name} PRIVATE --expt-relaxed-constexpr -Xcompiler=-Wall,-Wextra,-Wshadow
                         -Xptxas=--warn-on-spills,--warn-on-local-memory-usage
                         "$<$<BOOL:${LONGHAUL_WERROR}>:--Werror=all-warnings;-Xptxas=--warning-as-error;-Xcompiler=-Werror>")
endfunction()
