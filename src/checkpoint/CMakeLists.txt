longhaul_layer(checkpoint USES arch text io cluster LINKS nlohmann_json::nlohmann_json)

# Merging an adapter needs its loops vectorised.
set_source_files_properties(adapter_merge.cpp PROPERTIES COMPILE_OPTIONS -O3)
