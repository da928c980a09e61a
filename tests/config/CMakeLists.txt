longhaul_test(config SOURCES run_config_test.cpp model_config_test.cpp LINKS longhaul_config)
