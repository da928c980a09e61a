longhaul_test(generate SOURCES sampler_test.cpp LINKS longhaul_generate)
