# Teaches SmolLM2-135M-Instruct to answer like the help desk of a Slurm cluster. It is sized for two CPU cores.
model: HuggingFaceTB/SmolLM2-135M-Instruct
output_dir: output/smollm2-sft

# A model-written dataset: an example to train on, not advice on any real cluster.
dataset: inputs/helpdesk.jsonl
system: You are the help desk of a Slurm cluster.
max_length: 512

global_batch_size: 2
num_train_epochs: 4
learning_rate: 1.0e-4
warmup_steps: 1
logging_steps: 1
