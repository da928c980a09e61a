# An 8B model on rows of 128K tokens. Each launch chooses its layout.
# Planned, not run: see it with `longhaul plan inputs/8b-128k.yaml --nodes 1-4`.
# To train, set `model` to a model of this shape, such as meta-llama/Llama-3.1-8B-Instruct, and add your `dataset`.
model: inputs/shapes/llama-8b
output_dir: output/8b-128k
device: cuda

max_length: 131072
global_batch_size: 4
