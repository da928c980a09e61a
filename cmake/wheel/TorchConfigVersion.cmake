include(${TORCH_WHEEL_DIR}/share/cmake/Torch/TorchConfigVersion.cmake)
