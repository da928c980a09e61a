# An 8B model on rows of 128K tokens, on 8 GPUs of 80 GB.
# Planned, not run: see it with `longhaul plan inputs/8b-128k.yaml --ranks 8`.
# To train, set `model` to a model of this shape, such as meta-llama/Llama-3.1-8B-Instruct, and add your `dataset`.
model: inputs/shapes/llama-8b
output_dir: output/8b-128k
device: cuda
device_memory: 80GB

max_length: 131072
global_batch_size: 4
sequence_parallel_size: 8
zero_stage: 2
