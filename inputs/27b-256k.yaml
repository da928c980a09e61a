# A 27B hybrid model on rows of 256K tokens. Each launch chooses its layout.
# Planned, not run: see it with `longhaul plan inputs/27b-256k.yaml --nodes 1-4`.
# To train, set `model` to a model of this shape, such as Qwen/Qwen3.5-27B, and add your `dataset`.
model: inputs/shapes/qwen3.5-27b
output_dir: output/27b-256k
device: cuda

max_length: 262144
global_batch_size: 2
