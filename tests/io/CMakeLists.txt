longhaul_test(io SOURCES dequantized_test.cpp files_test.cpp safetensors_test.cpp LINKS longhaul_io)
