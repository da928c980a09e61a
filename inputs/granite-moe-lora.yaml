# Teaches Granite 3.1's mixture of 32 experts to answer like the help desk of a Slurm cluster, with LoRA. It is sized for
# two ranks of one CPU core each, which hold half of the experts each:
#   mpirun -n 2 longhaul train inputs/granite-moe-lora.yaml
model: ibm-granite/granite-3.1-1b-a400m-instruct
output_dir: output/granite-moe-lora
tuner_type: lora
expert_model_parallel_size: 2

# A model-written dataset: an example to train on, not advice on any real cluster.
dataset: inputs/helpdesk.jsonl
system: You are the help desk of a Slurm cluster.
max_length: 256

global_batch_size: 2
num_train_epochs: 1
learning_rate: 5.0e-4
warmup_steps: 1
logging_steps: 1
