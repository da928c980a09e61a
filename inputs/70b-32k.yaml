# A 70B model on rows of 32K tokens. Each launch chooses its layout.
# Planned, not run: see it with `longhaul plan inputs/70b-32k.yaml --nodes 4-16`.
# To train, set `model` to a model of this shape, such as meta-llama/Llama-3.1-70B-Instruct, and add your `dataset`.
model: inputs/shapes/llama-70b
output_dir: output/70b-32k
device: cuda

max_length: 32768
global_batch_size: 32
