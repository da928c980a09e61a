longhaul_layer(weights USES data checkpoint LINKS nlohmann_json::nlohmann_json)

# Checkpoints hold a digest of what these compute, so no product may be fused with a sum.
set_source_files_properties(four_bits.cpp levels.cpp packing.cpp PROPERTIES COMPILE_OPTIONS "-O3;-ffp-contract=off")
