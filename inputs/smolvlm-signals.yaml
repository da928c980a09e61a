# Teaches SmolVLM-256M-Instruct what three made-up signals mean. It is sized for two CPU cores.
# First draw them: python inputs/draw_signals.py
model: HuggingFaceTB/SmolVLM-256M-Instruct
output_dir: output/smolvlm-signals

dataset: output/signals/train.jsonl
do_image_splitting: false  # one tile a picture, in place of 17
packing: false
dataset_shuffle: false  # so that each step has two of each signal

global_batch_size: 6
num_train_epochs: 1
learning_rate: 2.0e-4
warmup_steps: 1
logging_steps: 1
