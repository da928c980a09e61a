longhaul_test(io SOURCES files_test.cpp safetensors_test.cpp LINKS longhaul_io)
