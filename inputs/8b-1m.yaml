# An 8B model on rows of 1M tokens. Each launch chooses its layout.
# Planned, not run: see it with `longhaul plan inputs/8b-1m.yaml --nodes 2-8`.
# To train, set `model` to a model of this shape, such as meta-llama/Llama-3.1-8B-Instruct, and add your `dataset`.
model: inputs/shapes/llama-8b
output_dir: output/8b-1m
device: cuda

max_length: 1048576
rope_scaling: {rope_type: llama3, factor: 64}  # 8 times the factor with which Llama 3.1 takes 131,072 positions
global_batch_size: 1
