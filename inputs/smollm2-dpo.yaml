# Teaches the help desk of smollm2-sft.yaml to prefer an answer that helps to one that is only polite. Run that first.
model: output/smollm2-sft/final
output_dir: output/smollm2-dpo
rlhf_type: dpo

# Model-written and model-labelled pairs: an example to train on, not advice on any real cluster.
dataset: inputs/helpdesk-pairs.jsonl
split_dataset_ratio: 0.33
system: You are the help desk of a Slurm cluster.
max_length: 512

packing: false
global_batch_size: 4
num_train_epochs: 2
learning_rate: 1.0e-5
warmup_steps: 1
logging_steps: 1
eval_steps: 8
