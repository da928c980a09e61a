# Teaches SmolLM2-135M-Instruct to answer like the help desk of a Slurm cluster, with LoRA. It is sized for two CPU cores.
model: HuggingFaceTB/SmolLM2-135M-Instruct
output_dir: output/smollm2-lora
tuner_type: lora

# A model-written dataset: an example to train on, not advice on any real cluster.
dataset: inputs/helpdesk.jsonl
split_dataset_ratio: 0.1
system: You are the help desk of a Slurm cluster.
max_length: 512

global_batch_size: 2
num_train_epochs: 2
learning_rate: 5.0e-4
logging_steps: 1
