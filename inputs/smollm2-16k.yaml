# Goes on pre-training SmolLM2-135M-Instruct on plain text, at twice its 8,192 positions.
# docs/recipes.md makes the text from this manual.
model: HuggingFaceTB/SmolLM2-135M-Instruct
output_dir: output/smollm2-16k
rope_scaling: {rope_type: yarn, factor: 2}

dataset: output/manual.jsonl
packing_strategy: concat  # cuts a long text into full rows
max_length: 16384

global_batch_size: 1
num_train_epochs: 1
learning_rate: 2.0e-5
logging_steps: 1
