# Trains a tiny Llama from random weights. It needs no download and takes seconds, and its replies mean nothing.
model: inputs/tiny-model
model_init: random
output_dir: output/tiny

# A model-written dataset: an example to train on, not advice on any real cluster.
dataset: inputs/helpdesk.jsonl
max_length: 256

global_batch_size: 4
num_train_epochs: 3
learning_rate: 3.0e-3
warmup_steps: 2
logging_steps: 1
