# LoRA on a 70B model in 4 bits, on rows of 8K tokens. It fits one 80 GB GPU, and takes more where there are more.
# Planned, not run: see it with `longhaul plan inputs/70b-qlora.yaml --ranks 1`.
# To train, set `model` to a model of this shape, such as meta-llama/Llama-3.1-70B-Instruct, and add your `dataset`.
model: inputs/shapes/llama-70b
output_dir: output/70b-qlora
device: cuda

tuner_type: lora
quant_bits: 4
max_length: 8192
global_batch_size: 8
