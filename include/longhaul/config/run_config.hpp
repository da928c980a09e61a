#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace longhaul {

// Every key of a run, under its own name. Defaults, ranges and meanings are in the table in config/keys.cpp.
// An unset optional is "auto" or "not given". Text that is a choice holds one of the table's words.
struct RunConfig {
  std::string model, model_init, device, torch_dtype, transport;
  std::string fp8_format = "none";
  std::string rope_scaling;        // a JSON object, or empty
  bool rope_is_inherited = false;  // not a key: rope_scaling is the one that the adapter was trained with
  std::optional<int64_t> max_model_len;
  std::vector<std::string> new_special_tokens;  // with any file's words in its place
  std::vector<int64_t> new_token_ids;           // not a key: theirs, ascending; see weights::load_model
  int64_t seed{};
  bool share_gpus{};

  std::vector<std::string> dataset, val_dataset;
  std::vector<double> interleave_prob;  // empty, or one for each entry of `dataset`
  std::string stopping_strategy, agent_template;
  std::vector<std::string> model_name, model_author;  // each empty, one name, or a Chinese and an English one
  double split_dataset_ratio{};
  std::string columns, chat_template_kwargs;               // each a JSON object, or empty
  std::optional<bool> enable_thinking, preserve_thinking;  // load_config puts them into chat_template_kwargs
  std::optional<std::string> system;
  std::string chat_template, truncation_strategy, cache_dir, packing_strategy;
  std::optional<int64_t> max_length, packing_length;
  double max_dropped_share{};
  int64_t cache_copies{};
  bool use_chat_template{}, strict{}, dataset_shuffle{}, packing{};
  bool streaming{}, group_by_length{};
  int64_t data_seed{}, shuffle_buffer_size{};

  std::string loss_scale;
  bool enable_dft_loss{};
  double router_aux_loss_coef{}, moe_aux_loss_coeff{};
  std::optional<int64_t> loss_chunk_tokens;

  std::string rlhf_type, loss_type, ref_model, teacher_model;  // see config/objective.hpp
  std::optional<double> beta;                                  // load_config sets it, unless rlhf_type is none
  double label_smoothing{}, rpo_alpha{}, cpo_alpha{}, simpo_gamma{}, desirable_weight{}, undesirable_weight{};
  double lmbda{}, temperature{}, sft_alpha{};
  std::optional<int64_t> gkd_logits_topk;
  bool share_prompts{};

  int64_t global_batch_size{};
  std::optional<int64_t> micro_batch_size, per_device_train_batch_size, gradient_accumulation_steps;
  std::string elasticity;  // a JSON object, or empty

  double num_train_epochs{};
  std::optional<int64_t> max_steps, max_epochs;

  std::string lr_scheduler_type;
  double learning_rate{}, min_lr{}, warmup_ratio{}, adam_beta1{}, adam_beta2{}, adam_epsilon{}, weight_decay{},
      max_grad_norm{};
  int64_t warmup_steps{}, max_skipped_steps{};
  double min_lr_ratio{};
  std::optional<int64_t> lr_decay_iters, lr_wsd_decay_iters, lr_wsd_stable_iters;
  std::string lr_wsd_warmup_style, lr_wsd_decay_style;

  std::string tuner_type;
  int64_t lora_rank{};
  double lora_alpha{}, lora_dropout{};
  bool use_rslora{};
  std::vector<std::string> target_modules, target_parameters, modules_to_save, adapters, freeze_parameters;
  std::string target_regex;
  bool train_unseen_tokens{}, merge_lora{};
  std::map<std::string, std::vector<int64_t>> trained_tokens;  // not a key; see Tuning

  std::optional<int64_t> quant_bits;  // 0 is a given none
  std::string bnb_4bit_quant_type;
  bool bnb_4bit_use_double_quant{};

  bool freeze_vit{}, freeze_aligner{}, freeze_llm{};
  std::optional<double> vit_lr, aligner_lr;
  std::optional<bool> vit_gradient_checkpointing;
  std::optional<int64_t> max_pixels;
  std::optional<bool> do_image_splitting;

  std::optional<int64_t> sequence_parallel_size, context_parallel_size;
  std::optional<int64_t> tensor_model_parallel_size, pipeline_model_parallel_size, expert_model_parallel_size,
      zero_stage;
  std::string between_nodes;
  std::optional<bool> pipeline_overlap;

  std::optional<bool> gradient_checkpointing, offload_activations, offload_optimizer;
  std::optional<int64_t> device_memory;  // bytes

  std::string output_dir, resume_from_checkpoint;
  std::vector<std::string> resume_allow_changes;
  bool add_version{}, save_only_model{};
  std::optional<bool> save_in_background;
  std::string save_strategy, eval_strategy, logging_strategy;
  int64_t save_steps{}, save_total_limit{};
  double save_minutes{};
  int64_t max_shard_size{};  // bytes

  std::optional<int64_t> exit_interval;
  std::optional<double> exit_duration_in_mins;
  double collective_timeout_s{};

  int64_t logging_steps{};
  std::optional<int64_t> eval_steps, eval_iters, early_stop_interval;
  std::optional<bool> eval_on_start;
  std::string metric_for_best_model;
  std::optional<bool> load_best_model_at_end;
  std::vector<std::string> report_to;

  std::set<std::string> given;          // the keys that the user set
  std::set<std::string> ms_swift_keys;  // and those that only ms-swift has
  bool has_begun = false;               // it continues a stored run, which no check on the data's quality may end
};

// A command's arguments, split by shape.
struct CommandLine {
  std::vector<std::string> positional;
  std::map<std::string, std::vector<std::string>> flags;  // by name with underscores; a bare flag has no values

  // Removes a flag that belongs to the command rather than to the config. A bare flag gives "true".
  std::optional<std::string> take(const std::string& name);
};

CommandLine split_command_line(const std::vector<std::string>& arguments);

RunConfig default_config();

// Defaults, then the YAML file (the one positional argument, if any), then the flags. Refuses bad input.
RunConfig load_config(const CommandLine& line);

// Every key as a JSON object, which load_config reads back.
std::string to_json(const RunConfig& config);

// The keys that alter the mathematics, with their values as JSON. A run may not resume across a change in them.
std::map<std::string, std::string> defining_keys(const RunConfig& config);

// The key reference in Markdown, for `help keys` and docs/keys.md.
std::string key_reference();

// "5GB", "512MiB" or a plain number. `key` names the value in a refusal.
int64_t parse_bytes(const std::string& key, const std::string& text);

}  // namespace longhaul
