# A mixture of experts with 235B parameters, 22B of them active, on rows of 16K tokens. Each launch chooses its layout.
# Planned, not run: see it with `longhaul plan inputs/235b-a22b.yaml --nodes 8-16`.
# To train, set `model` to a model of this shape, such as Qwen/Qwen3-235B-A22B, and add your `dataset`.
model: inputs/shapes/qwen3-235b-a22b
output_dir: output/235b-a22b
device: cuda

max_length: 16384
global_batch_size: 128
