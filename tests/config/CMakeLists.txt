longhaul_test(config SOURCES run_config_test.cpp yaml_test.cpp ms_swift_test.cpp objective_test.cpp dataset_keys_test.cpp
              training_keys_test.cpp LINKS longhaul_config)
set_source_files_properties(ms_swift_test.cpp PROPERTIES COMPILE_DEFINITIONS DOCS="${PROJECT_SOURCE_DIR}/docs")
