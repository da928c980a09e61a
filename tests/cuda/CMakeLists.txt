# The sources of src/kernels/cuda/, built for the host against the headers in host/. Their namespace is renamed, because
# a CUDA build links the real ones too.
add_library(longhaul_host_cuda_options INTERFACE)
target_include_directories(longhaul_host_cuda_options BEFORE INTERFACE host)
target_compile_definitions(longhaul_host_cuda_options INTERFACE nvidia=nvidia_on_host)
# A misaligned access, or an index past the end of an array, stops the program with an illegal instruction.
target_compile_options(longhaul_host_cuda_options INTERFACE -fsanitize=alignment,bounds -fsanitize-undefined-trap-on-error
                       -fno-strict-aliasing -Wno-unknown-pragmas)

set(product ${PROJECT_SOURCE_DIR}/src/kernels/cuda)
file(GLOB kernel_sources CONFIGURE_DEPENDS ${product}/*.cu)
set_source_files_properties(${kernel_sources} PROPERTIES LANGUAGE CXX)
add_library(longhaul_host_cuda STATIC ${kernel_sources} ${product}/census.cpp ${product}/pinned_pool.cpp host/grid.cpp
            host/runtime.cpp)
target_link_libraries(longhaul_host_cuda PUBLIC longhaul_base PRIVATE longhaul_host_cuda_options)

add_library(longhaul_emulated_cuda STATIC ${product}/cuda_kernels.cpp ${product}/attention.cpp
            ${product}/attention_calls.cpp ${product}/flash_attention.cpp ${product}/cudnn_attention.cpp
            ${product}/product_attention.cpp ${product}/delta_net.cpp ${product}/divergence.cpp
            ${product}/grouped_product.cpp ${product}/packed.cpp ${product}/fp8.cpp ${product}/lora.cpp
            emulated.cpp scaled_mm.cpp stand_ins.cpp)
target_compile_definitions(longhaul_emulated_cuda PRIVATE nvidia=nvidia_on_host)
target_include_directories(longhaul_emulated_cuda PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(longhaul_emulated_cuda PUBLIC longhaul_kernels PRIVATE longhaul_host_cuda)
longhaul_use_aten(longhaul_emulated_cuda)
longhaul_compile_together(longhaul_emulated_cuda)

longhaul_test(cuda_host SOURCES grid_test.cpp census_test.cpp pinned_pool_test.cpp
              LINKS longhaul_host_cuda longhaul_host_cuda_options)
longhaul_test(cuda_kernels ATEN SOURCES kernels_test.cpp attention_test.cpp device_test.cpp products_test.cpp backend.cpp
              LINKS longhaul_emulated_cuda)
target_compile_definitions(cuda_kernels_test PRIVATE nvidia=nvidia_on_host)
longhaul_test(cuda_launches ATEN SOURCES launches_test.cpp LINKS longhaul_nn longhaul_emulated_cuda)
