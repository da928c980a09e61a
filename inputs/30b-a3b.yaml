# A mixture of experts with 30B parameters, 3B of them active, on rows of 16K tokens. Each launch chooses its layout.
# Planned, not run: see it with `longhaul plan inputs/30b-a3b.yaml --nodes 1-2`.
# To train, set `model` to a model of this shape, such as Qwen/Qwen3-30B-A3B, and add your `dataset`.
model: inputs/shapes/qwen3-30b-a3b
output_dir: output/30b-a3b
device: cuda

max_length: 16384
global_batch_size: 16
