// The keys of ms-swift 3 and 4. The tables of docs/ms-swift.md come from these.
#include "config/ms_swift_keys.hpp"

#include <algorithm>

#include "longhaul/base/text.hpp"

namespace longhaul::ms_swift {
namespace {

bool is_among(const std::vector<std::string>& names, const std::string& name) {
  return std::ranges::any_of(names, [&](std::string_view known) {
    return known.ends_with('*') ? name.starts_with(known.substr(0, known.size() - 1)) : name == known;
  });
}

template <class Row>
const Row* find_row(const std::vector<Row>& table, const std::string& name) {
  const auto found = std::ranges::find_if(table, [&](const Row& row) { return is_among(row.names, name); });
  return found != table.end() ? &*found : nullptr;
}

std::string word_for(bool truth) { return truth ? "true" : "false"; }
std::string shuffles(const RunConfig& run) { return word_for(run.dataset_shuffle); }
std::string seeks_most(const RunConfig& run) { return word_for(run.metric_for_best_model != "loss"); }

std::string has_no_dropout(const RunConfig& run) { return word_for(run.tuner_type != "lora" || run.lora_dropout == 0); }
std::string quantizer(const RunConfig& run) { return run.quant_bits == 4 ? "bnb" : ""; }
std::string first_adapter(const RunConfig& run) { return lowered(join(run.adapters)); }

}  // namespace

const std::vector<Spelling>& spellings() {
  const std::string all = std::to_string(INT32_MAX);
  static const std::vector<Spelling> table{
      {"train_type", "tuner_type"},
      {"lr", "learning_rate"},
      {"train_iters", "max_steps"},
      {"seq_length", "max_length"},
      {"clip_grad", "max_grad_norm"},
      {"adam_eps", "adam_epsilon"},
      {"lr_warmup_iters", "warmup_steps"},
      {"lr_warmup_fraction", "warmup_ratio"},
      {"lr_decay_style",
       "lr_scheduler_type",
       {{"cosine", "cosine"},
        {"linear", "linear"},
        {"constant", "constant_with_warmup"},
        {"wsd", "warmup_stable_decay"}}},
      {"bf16", "torch_dtype", {{"true", "bfloat16"}, {"false", "float32"}}},
      {"bnb_4bit_compute_dtype", "torch_dtype", {{"bfloat16", "bfloat16"}, {"float32", "float32"}}},
      {"recompute_granularity", "gradient_checkpointing", {{"full", "true"}, {"selective", "auto"}, {"none", "false"}}},
      {"optimizer_cpu_offload", "offload_optimizer"},
      {"save", "output_dir"},
      {"save_interval", "save_steps"},
      {"no_save_optim", "save_only_model"},
      {"async_save", "save_in_background"},
      {"log_interval", "logging_steps"},
      {"eval_interval", "eval_steps"},
      {"lr_scheduler_type", "lr_scheduler_type", {{"cosine_with_min_lr", "cosine"}}},
      {"lr_wsd_decay_style", "lr_wsd_decay_style", {{"minus_sqrt", "1-sqrt"}}},
      {"save_total_limit", "save_total_limit", {{"-1", all}, {"none", all}}},
      {"metric_for_best_model",
       "metric_for_best_model",
       {{"eval_loss", "loss"},
        {"eval_token_acc", "token_acc"},
        {"eval_rewards/accuracies", "rewards/accuracies"},
        {"eval_rewards/margins", "rewards/margins"}}},
      {"target_modules", "target_modules", {{"linear_proj", "o_proj"}, {"linear_fc2", "down_proj"}}},
      {"modules_to_save", "modules_to_save", {{"word_embeddings", "embed_tokens"}, {"output_layer", "lm_head"}}}};
  return table;
}

const std::vector<IgnoredKeys>& ignored_keys() {
  // clang-format off
  static const std::vector<IgnoredKeys> table{
      {"Python's loaders and workers",
       {"dataloader_num_workers", "dataloader_persistent_workers", "dataloader_pin_memory", "dataloader_prefetch_factor",
        "num_workers", "dataset_num_proc", "packing_num_proc", "lazy_tokenize", "load_from_cache_file",
        "remove_unused_columns", "padding_free", "mlp_padding_free", "padding_side", "per_device_eval_batch_size",
        "eval_accumulation_steps", "val_dataset_shuffle", "manual_gc*", "torch_empty_cache_steps"}},
      {"Choices of kernel",
       {"attn_impl", "attention_backend", "use_flash_attn", "use_liger_kernel", "use_logits_to_keep", "torch_compile*",
        "transformer_impl", "cross_entropy_loss_fusion", "cross_entropy_fusion_impl", "gradient_accumulation_fusion",
        "masked_softmax_fusion", "bias_dropout_fusion", "bias_activation_fusion", "apply_rope_fusion",
        "no_gradient_accumulation_fusion", "no_masked_softmax_fusion", "no_bias_dropout_fusion", "no_bias_swiglu_fusion",
        "no_rope_fusion", "attention_softmax_in_fp32", "use_precision_aware_optimizer", "optimizer_cuda_graph",
        "experts_impl", "moe_grouped_gemm", "moe_permute_fusion", "moe_router_fusion", "moe_router_dtype"}},
      {"Placement, recomputation and communication",
       {"ddp_*", "local_rank", "distributed_backend", "distributed_timeout_minutes", "sequence_parallel",
        "use_distributed_optimizer", "zero_hpz_partition_size", "ds3_gather_for_generation", "overlap_*",
        "tp_comm_overlap", "cp_comm_type", "cp_partition_mode", "accumulate_allreduce_grads_in_fp32",
        "virtual_pipeline_model_parallel_size", "pipeline_model_parallel_layout", "decoder_first_pipeline_num_layers",
        "decoder_last_pipeline_num_layers", "account_for_*", "gradient_checkpointing_kwargs", "recompute_method",
        "recompute_num_layers", "recompute_modules", "optimizer_offload_fraction", "use_cpu_initialization",
        "expert_tensor_parallel_size", "moe_token_dispatcher_type", "moe_enable_deepep", "moe_shared_expert_overlap",
        "moe_layer_recompute", "fsdp", "fsdp_config", "use_megatron_fsdp", "use_ray", "device_groups"}},
      {"Where a reference or a teacher is kept",
       {"precompute_ref_log_probs", "precompute_ref_batch_size", "offload_teacher_model", "teacher_deepspeed"}},
      {"Hubs, file formats and logs",
       {"use_hf", "hub_token", "check_model", "download_mode", "ignore_args_error", "save_safetensors",
        "safe_serialization", "no_save_rng", "no_load_rng", "ckpt_format", "use_flash_ckpt", "save_on_each_node",
        "logging_first_step", "logging_dir", "log_level", "log_throughput", "disable_tqdm", "run_name", "tensorboard_*",
        "wandb_*", "swanlab_*"}},
      {"Which of its classes loads the model; here `config.json` decides", {"model_type"}},
      {"Quantized weights are sharded as bytes", {"bnb_4bit_quant_storage"}},
      {"Details of towers and pictures",
       {"vit_attn_impl", "vit_gradient_checkpointing_kwargs", "norm_bbox"}}};
  // clang-format on
  return table;
}

const std::vector<FixedKeys>& fixed_keys() {
  // clang-format off
  static const std::vector<FixedKeys> table{
      {{"task_type"}, {"causal_lm"}, "Only causal language models are trained"},
      {{"num_labels", "problem_type", "label_names", "mtp_*"}, {}, "Only next-token prediction is trained"},
      {{"model_kwargs", "init_strategy"}, {}, "The model is as its `config.json` and tokenizer describe it"},
      {{"model_revision"}, {"main", "master"}, "Give that revision's directory as `model`"},
      {{"load", "mcore_model", "mcore_adapter"}, {}, "Give Hugging Face weights as `model` or `adapters`"},
      {{"fp16"}, {"false"}, "Set `torch_dtype` to bfloat16 or float32"},
      {{"fp8_recipe", "fp8_amax_*", "fp8_interval"}, {},
       "`fp8_format` has one recipe: a scale for each token and channel, found anew for each product"},
      {{"fp8_margin"}, {"0"}, "A row's largest value always fits its FP8 scale"},
      {{"fp8_param_gather"}, {"false"}, "Weights are held and gathered in `torch_dtype`"},
      {{"fp8_wgrad", "fp8_dot_product_attention", "fp8_multi_head_attention"}, {"false"},
       "Weight gradients and attention are never in FP8"},
      {{"no_fp8_wgrad"}, {"true"}, "Weight gradients are never in FP8"},
      {{"first_last_layers_bf16"}, {"false"}, "`fp8_format` applies to every layer"},
      {{"quant_method"}, {}, "Only `bnb` is supported, with `quant_bits: 4`", quantizer},
      {{"quant_n_samples", "quant_batch_size", "hqq_axis", "fp4_*", "lora_dtype"}, {},
       "Products are in `torch_dtype`, or in `fp8_format`"},
      {{"attention_dropout", "hidden_dropout", "neftune_noise_alpha", "label_smoothing_factor"}, {"0"},
       "The only noise is `lora_dropout`"},

      {{"template", "response_prefix"}, {}, "The model's Jinja template, or `chat_template`, writes every chat"},
      {{"add_non_thinking_prefix"}, {"true"}, "An answer without reasoning gets the empty block that the template writes"},
      {{"template_backend"}, {"jinja"}, "Every template is a Jinja template"},
      {{"disable_ignore_empty_think"}, {"true"}, "A record's own empty reasoning is masked only where `loss_scale` says so"},
      {{"is_binary_loss_scale"}, {"false"}, "A message's `loss_scale` always counts in full"},
      {{"cached_dataset", "cached_val_dataset", "custom_dataset_info"}, {},
       "Give files as `dataset` and `val_dataset`; `longhaul prepare` caches them"},
      {{"disable_auto_column_mapping"}, {"false"}, "Rename fields with `columns`"},
      {{"train_dataloader_shuffle"}, {}, "It must equal `dataset_shuffle`", shuffles},
      {{"dataloader_drop_last", "data_sharding"}, {"false"},
       "An epoch trains every row, in an order that `data_seed` alone decides"},

      {{"ref_adapters"}, {}, "The reference has the run's own starting `adapters`; merge others into a `ref_model`",
       first_adapter},
      {{"teacher_adapters", "teacher_model_server"}, {}, "Give the teacher's merged weights as `teacher_model`"},
      {{"ref_model_type", "ref_model_revision", "teacher_model_type", "teacher_model_revision"}, {},
       "Give a directory as `ref_model` or `teacher_model`; its `config.json` describes it"},
      {{"loss_weights", "ld_alpha", "discopop_tau", "f_divergence_type"}, {},
       "A pair has the one loss that `loss_type` names, and the cross-entropy that `rpo_alpha` adds"},
      {{"reference_free", "sync_ref_model"}, {"false"}, "The reference is fixed; `cpo`, `simpo` and `orpo` have none"},
      {{"disable_dropout"}, {}, "The only dropout is `lora_dropout`, which `rlhf_type` makes 0 by default", has_no_dropout},
      {{"seq_kd", "use_vllm", "log_completions"}, {"false"}, "Nothing is generated while training"},
      {{"max_completion_length", "num_generations", "vllm_*"}, {},
       "Nothing is generated while training; `max_length` bounds a prompt with its answer"},
      {{"reward_*", "center_rewards_coefficient"}, {}, "There are no reward models or reward functions"},
      {{"calculate_per_token_loss", "average_tokens_across_devices"}, {"true"},
       "The loss is the mean over all targets of a step"},
      {{"optim"}, {"adamw_torch", "adamw_torch_fused"}, "The optimizer is AdamW"},
      {{"optimizer"}, {"adam", "default"}, "The optimizer is AdamW"},
      {{"optim_args", "muon_*", "sgd_momentum", "galore_*", "lorap_lr_ratio"}, {},
       "The optimizer is AdamW, with one learning rate"},
      {{"main_grads_dtype", "main_params_dtype", "exp_avg_dtype", "exp_avg_sq_dtype"}, {"fp32"},
       "The optimizer's state is float32; `zero_stage` and `offload_optimizer` save memory"},
      {{"lr_warmup_init"}, {"0"}, "Warm-up starts from 0"},
      {{"weight_decay_incr_style"}, {"constant"}, "`weight_decay` is constant"},

      {{"moe_router_load_balancing_type"}, {"aux_loss", "seq_aux_loss"},
       "The balancing loss is taken for each layer and document"},
      {{"moe_z_loss_coeff", "moe_input_jitter_eps"}, {"0"}, "Routers have no z-loss and no noise"},
      {{"moe_expert_capacity_factor"}, {}, "No token is dropped"},
      {{"moe_pad_expert_input_to_capacity"}, {"false"}, "Experts have no capacity"},
      {{"moe_token_drop_policy"}, {"probs", "position"}, "No token is dropped, under either"},
      {{"moe_router_bias_update_rate"}, {"0"}, "A router's stored correction never changes"},

      {{"tuner_backend"}, {"peft", "unsloth"}, "Adapters are PEFT's, which unsloth computes with other kernels"},
      {{"lora_bias"}, {"none"}, "LoRA trains no biases"},
      {{"init_weights"}, {"true"}, "Adapters start as PEFT's do by default"},
      {{"use_dora", "use_galore", "use_swift_lora"}, {"false"}, "The methods are full tuning and plain LoRA"},
      {{"lora_ga_*", "adalora_*", "llamapro_*", "reft_*", "vera_*", "boft_*", "fourier_*", "lisa_*"}, {},
       "The methods are full tuning and plain LoRA"},
      {{"freeze_parameters_ratio"}, {"0"}, "List prefixes in `freeze_parameters`"},
      {{"freeze_parameters_regex", "trainable_parameters", "trainable_parameters_regex"}, {},
       "List prefixes in `freeze_parameters`, or modules in `modules_to_save`"},

      {{"device_map", "max_memory", "deepspeed_autotp_size"}, {},
       "Share the model among ranks with `zero_stage` or `tensor_model_parallel_size`"},
      {{"ENV"}, {}, "Export the variables in the job script"},
      {{"external_plugins", "custom_register_path", "callbacks", "megatron_extra_kwargs"}, {},
       "No Python runs; stopping on a signal and resuming on other ranks are built in"},

      {{"finetune"}, {"true"}, "A run resumes from its own `output_dir`, or from `resume_from_checkpoint`"},
      {{"resume_only_model", "no_load_optim", "ignore_data_skip", "load_args", "load_data_args"}, {"false"},
       "A run resumes whole; for the weights alone, export them and give that as `model`"},
      {{"create_checkpoint_symlink", "push_to_hub"}, {"false"},
       "The model is in `final/`; `longhaul export` makes one from any checkpoint"},
      {{"greater_is_better"}, {}, "It must be what `metric_for_best_model` implies", seeks_most},
      {{"acc_strategy"}, {"token"}, "Accuracy is counted by token"},
      {{"predict_with_generate", "eval_use_evalscope", "enable_channel_loss"}, {"false"},
       "Evaluation gives the loss and token accuracy of `val_dataset`"},
      {{"eval_dataset*", "eval_limit", "eval_metric", "eval_generation_config", "extra_eval_args"}, {},
       "Evaluation gives the loss and token accuracy of `val_dataset`"},
      {{"max_new_tokens", "top_k", "top_p", "repetition_penalty"}, {},
       "Training generates no text; `longhaul generate` takes its options as flags"}};
  // clang-format on
  return table;
}

const Spelling* find_spelling(const std::string& name) {
  const auto found = std::ranges::find(spellings(), name, &Spelling::name);
  return found != spellings().end() ? &*found : nullptr;
}

const IgnoredKeys* find_ignored(const std::string& name) { return find_row(ignored_keys(), name); }
const FixedKeys* find_fixed(const std::string& name) { return find_row(fixed_keys(), name); }

bool is_only_megatrons(const std::string& name) {
  return is_among({"finetune", "train_iters", "lr_warmup_fraction", "lr_warmup_iters", "lr_decay_style", "recompute_*",
                   "no_save_optim", "no_save_rng", "attention_backend", "cross_entropy_loss_fusion"},
                  name);
}

bool takes_a_list(const std::string& name) {
  return is_among({"cached_*", "custom_*", "external_plugins", "callbacks", "eval_dataset", "label_names",
                   "trainable_parameters", "galore_target_modules", "reft_layers", "recompute_modules",
                   "moe_router_load_balancing_type", "ref_adapters", "teacher_adapters", "loss_weights", "reward_*"},
                  name);
}

}  // namespace longhaul::ms_swift
