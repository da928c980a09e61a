# The CPU half of PyTorch's wheel at TORCH_WHEEL_DIR. The wheel's own CMake package demands a CUDA Toolkit.
find_library(TORCH_CPU_LIBRARY torch_cpu PATHS ${TORCH_WHEEL_DIR}/lib NO_DEFAULT_PATH REQUIRED)
find_library(TORCH_C10_LIBRARY c10 PATHS ${TORCH_WHEEL_DIR}/lib NO_DEFAULT_PATH REQUIRED)
add_library(torch INTERFACE IMPORTED)
target_include_directories(torch INTERFACE ${TORCH_WHEEL_DIR}/include ${TORCH_WHEEL_DIR}/include/torch/csrc/api/include)
target_link_libraries(torch INTERFACE ${TORCH_CPU_LIBRARY} ${TORCH_C10_LIBRARY})
