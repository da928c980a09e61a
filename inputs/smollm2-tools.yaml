# Shows SmolLM2-135M-Instruct how to reason and then call a tool. It is sized for two CPU cores.
model: HuggingFaceTB/SmolLM2-135M-Instruct
output_dir: output/smollm2-tools
chat_template: chatml  # the model's own has no place for tools

# A model-written dataset: an example of the form, and too small to teach the skill.
dataset: inputs/helpdesk-tools.jsonl
val_dataset: inputs/helpdesk-tools-unseen.jsonl
max_length: 512

global_batch_size: 2
num_train_epochs: 3
learning_rate: 1.0e-4
logging_steps: 1
