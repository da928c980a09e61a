// The one table of keys. Parsing, the help, args.json and docs/keys.md all come from it.
#include "config/keys.hpp"

#include "longhaul/base/text.hpp"

#include "config/bindings.hpp"
#include "config/dataset_keys.hpp"
#include "config/objective_keys.hpp"
#include "config/schedule_keys.hpp"

namespace longhaul {
namespace {

using namespace bind;
using C = RunConfig;

constexpr Effect kFree = Effect::free, kDefining = Effect::defining, kSettled = Effect::settled;
const Range kFromZero{}, kPositive{0, true}, kFraction{0, false, 1}, kBelowOne{0, false, 1, true};

// Rows used to be filled to max_length.
std::string implied_packing_length(const Definition& stored) {
  const auto packing = stored.find("packing"), length = stored.find("max_length");
  return packing != stored.end() && packing->second == "true" && length != stored.end() ? length->second : "null";
}

// A word stands for the mapping of that type, as in ms-swift.
Binding rope_scaling() {
  Binding binding = object(&C::rope_scaling);
  binding.accepts = "a mapping, yarn or linear";
  binding.set = [set = binding.set](RunConfig& config, const Json& value) {
    const std::string word = value.is_string() ? lowered(value) : "";
    return set(config, word == "yarn" || word == "linear" ? Json{{"rope_type", word}} : value);
  };
  return binding;
}

KeyArea model_keys() {
  return {
      "Model",
      {{"model", "", text(&C::model), kFree, "A directory, or an id in the Hugging Face or ModelScope cache"},
       {"model_init", "pretrained", choice(&C::model_init, {"pretrained", "random"}), kDefining,
        "`random` needs only config.json"},
       {"device", "auto", choice(&C::device, {"auto", "cpu", "cuda"}), kFree, "`auto` takes a GPU if there is one"},
       {"torch_dtype", "auto", choice(&C::torch_dtype, {"auto", "float32", "bfloat16"}), kDefining,
        "The compute type; `auto` is bfloat16 on CUDA and float32 on a CPU. Master weights are always float32"},
       {"fp8_format", "none", choice(&C::fp8_format, {"none", "e4m3", "hybrid"}), kDefining,
        "Runs the layers' forward and input-gradient products in FP8; `hybrid` takes e5m2 for gradients"},
       {"rope_scaling", "none", rope_scaling(), kDefining,
        "Extends the model's length limit, as in `{rope_type: yarn, factor: 4}`, or raises the factor of its own"},
       {"max_model_len", "auto", whole(&C::max_model_len, 2), kDefining,
        "The model's length limit; a `rope_scaling` without a factor gets the one that reaches it"},
       unset_is_default({"new_special_tokens", "", list(&C::new_special_tokens), kDefining,
                         "Tokens, or .txt files of them, that join the tokenizer; their rows train, with LoRA too"}),
       {"seed", "42", whole(&C::seed, 0, INT64_MAX), kDefining,
        "Of random weights, new adapters, dropout and sampling"}}};
}

KeyArea data_keys() {
  return {
      "Data",
      {{"dataset", "", list(&C::dataset), kFree,
        "Training files, directories, globs or fetched datasets, as in `ID:SUBSET@SPLIT`; `#N` takes N records"},
       {"val_dataset", "", list(&C::val_dataset), kFree, "The same, for evaluation"},
       {"split_dataset_ratio", "0", real(&C::split_dataset_ratio, kBelowOne), kDefining,
        "The share of each dataset that is held out for evaluation"},
       {"columns", "none", object(&C::columns), kFree, "Renames fields, as in `{question: query}`"},
       {"system", "", text(&C::system), kDefining, "The system message of chats that have none, or a .txt file"},
       {"chat_template", "", text(&C::chat_template), kFree, "A Jinja file or source to use instead of the model's"},
       {"chat_template_kwargs", "none", object(&C::chat_template_kwargs), kDefining,
        "Variables for the template, as in `{enable_thinking: false}`"},
       {"use_chat_template", "true", boolean(&C::use_chat_template), kDefining, "`false` trains on plain text"},
       {"max_pixels", "none", whole(&C::max_pixels, 1), kDefining,
        "A larger picture is shrunk to this area, before the model's processor resizes it"},
       {"do_image_splitting", "auto", boolean(&C::do_image_splitting), kDefining,
        "For `idefics3`: `false` makes one tile of each picture; `auto` is as its processor says"},
       {"max_length", "auto", whole(&C::max_length, 2), kSettled,
        "The longest sample; `auto` is the model's limit, and at most 8192 for a stream or `concat`"},
       {"truncation_strategy", "delete", choice(&C::truncation_strategy, {"delete", "left", "right", "split"}),
        kDefining, "What becomes of a longer sample"},
       {"strict", "false", boolean(&C::strict), kFree, "A bad record is an error instead of being dropped"},
       {"max_dropped_share", "0.01", real(&C::max_dropped_share, kFraction), kFree,
        "A new run is refused if more of a dataset's records are dropped"},
       {"dataset_shuffle", "true", boolean(&C::dataset_shuffle), kDefining,
        "Shuffles samples before packing, and rows each epoch"},
       unset_is_default(
           {"group_by_length", "false", boolean(&C::group_by_length), kDefining,
            "Gives a step rows of like length, as in transformers; nothing is padded, so it saves no work"}),
       {"data_seed", "42", whole(&C::data_seed, 0, INT64_MAX), kDefining, "Of those shuffles"},
       {"streaming", "false", boolean(&C::streaming), kDefining, "Tokenizes and packs while training, with no cache"},
       {"shuffle_buffer_size", "1000", whole(&C::shuffle_buffer_size, 1), kDefining,
        "Samples that a stream shuffles among"},
       {"cache_dir", "", text(&C::cache_dir), kFree, "Where packed data is kept; by default under ~/.cache/longhaul"},
       {"cache_copies", "4", whole(&C::cache_copies, 1), kFree,
        "Packings of one dataset that the cache keeps, besides those of unfinished runs"},
       {"packing", "true", boolean(&C::packing), kSettled,
        "Puts several samples in a row; off by default where a per-device key sets the batch"},
       {"packing_length", "auto", whole(&C::packing_length, 2), kSettled,
        "How far rows are filled; `auto` is a given `max_length` or up to 8192, and less for a small dataset",
        implied_packing_length},
       {"packing_strategy", "binpack", choice(&C::packing_strategy, {"binpack", "concat"}), kDefining,
        "`binpack` never cuts a sample; `concat` fills every row with plain text"}}};
}

KeyArea batch_keys() {
  return {
      "Batch and length",
      {{"global_batch_size", "16", whole(&C::global_batch_size, 1), kSettled, "Rows in a step, on any layout"},
       {"micro_batch_size", "auto", whole(&C::micro_batch_size, 1), kFree,
        "Rows that a rank computes at once; `auto` joins short rows, as far as that fits and is faster"},
       {"per_device_train_batch_size", "none", whole(&C::per_device_train_batch_size, 1), kFree,
        "Samples that a rank computes at once; times accumulation and the first launch's data ranks, the global batch"},
       {"gradient_accumulation_steps", "none", whole(&C::gradient_accumulation_steps, 1), kFree,
        "With the key above; by default enough for 16 a step"},
       {"elasticity", "none", object(&C::elasticity), kFree, "DeepSpeed's section, which then picks the batch"},
       {"num_train_epochs", "3", real(&C::num_train_epochs, kPositive), kFree, "Passes over the data"},
       {"max_steps", "none", whole(&C::max_steps, 1), kFree, "Wins over `num_train_epochs`"},
       {"max_epochs", "none", whole(&C::max_epochs, 1), kFree, "Ends the run early, leaving the schedule as it is"}}};
}

KeyArea optimizer_keys() {
  return {
      "Loss and optimizer",
      {{"loss_scale", "default",
        choice(&C::loss_scale, {"default", "last_round", "all", "ignore_empty_think", "default+ignore_empty_think",
                                "last_round+ignore_empty_think", "all+ignore_empty_think", "hermes",
                                "last_round+hermes", "hermes+ignore_empty_think"}),
        kDefining, "Which parts of a chat are targets; by default `last_round` with an `rlhf_type` other than `orpo`"},
       {"enable_dft_loss", "false", boolean(&C::enable_dft_loss), kDefining,
        "Multiplies each token's loss by its probability"},
       {"router_aux_loss_coef", "0", real(&C::router_aux_loss_coef, kFromZero), kDefining,
        "The weight of the loss that evens out the experts' loads"},
       unset_is_default({"moe_aux_loss_coeff", "0", real(&C::moe_aux_loss_coeff, kFromZero), kDefining,
                         "The same on Megatron's scale, which sums over the layers and divides by a token's experts"}),
       {"adam_beta1", "0.9", real(&C::adam_beta1, kBelowOne), kDefining, "Decay of AdamW's first moment"},
       {"adam_beta2", "0.95", real(&C::adam_beta2, kBelowOne), kDefining, "Decay of its second moment"},
       {"adam_epsilon", "1e-8", real(&C::adam_epsilon, kPositive), kDefining, "Added to the denominator"},
       {"weight_decay", "0.1", real(&C::weight_decay, kFromZero), kDefining, "Of matrices; vectors have none"},
       {"max_grad_norm", "1", real(&C::max_grad_norm, kFromZero), kDefining, "Clips the gradient; 0 never does"},
       {"max_skipped_steps", "5", whole(&C::max_skipped_steps, 1), kFree,
        "The run fails at this many steps in a row with a non-finite loss or gradient"}}};
}

KeyArea tuning_keys() {
  return {
      "Tuning",
      {{"tuner_type", "full", choice(&C::tuner_type, {"full", "lora"}), kDefining,
        "Trains the weights, or LoRA adapters"},
       {"lora_rank", "8", whole(&C::lora_rank, 1, 4096), kDefining, "The adapters' inner size"},
       {"lora_alpha", "32", real(&C::lora_alpha, kPositive), kDefining, "An adapter is scaled by this over the rank"},
       {"lora_dropout", "0.05", real(&C::lora_dropout, kBelowOne), kDefining,
        "Of each adapter's input; by default 0 with an `rlhf_type`"},
       {"use_rslora", "false", boolean(&C::use_rslora), kDefining,
        "Scales by alpha over the rank's square root instead"},
       {"target_modules", "all-linear", list(&C::target_modules), kDefining,
        "The linear modules that get an adapter, as in `[q_proj, v_proj]`"},
       unset_is_default({"target_regex", "", text(&C::target_regex), kDefining,
                         "Takes the place of `target_modules`: a regular expression for the modules' whole names"}),
       {"target_parameters", "", list(&C::target_parameters), kDefining,
        "Routed experts and routers that get adapters, as in `[gate_up_proj, down_proj]`"},
       {"modules_to_save", "", list(&C::modules_to_save), kDefining,
        "Modules that train whole beside the adapters, as in `[embed_tokens, lm_head]`"},
       {"train_unseen_tokens", "true", boolean(&C::train_unseen_tokens), kFree,
        "A new LoRA run also trains the chat template's tokens, if the model never learned its stop token"},
       unset_is_default({"merge_lora", "false", boolean(&C::merge_lora), kFree,
                         "A LoRA run also writes the whole model, to `final-merged/`"}),
       {"adapters", "", list(&C::adapters), kFree,
        "A PEFT directory or id to start from, to evaluate or to generate with"},
       {"freeze_parameters", "", list(&C::freeze_parameters), kDefining,
        "Prefixes of tensors that full tuning leaves alone, as in `model.layers.0.`"}}};
}

KeyArea layout_keys() {
  return {
      "Layout and memory",
      {{"sequence_parallel_size", "auto", whole(&C::sequence_parallel_size, 1), kFree,
        "Ranks that share a row. Each launch chooses the five sizes, unless one is given: the others are then 1"},
       {"context_parallel_size", "auto", whole(&C::context_parallel_size, 1), kFree,
        "The ring's part of those, or all of them if given alone; if only the key above is given, what Ulysses cannot "
        "take"},
       {"tensor_model_parallel_size", "auto", whole(&C::tensor_model_parallel_size, 1), kFree,
        "Ranks that share a layer"},
       {"pipeline_model_parallel_size", "auto", whole(&C::pipeline_model_parallel_size, 1), kFree, "Pipeline stages"},
       {"expert_model_parallel_size", "auto", whole(&C::expert_model_parallel_size, 1), kFree,
        "Data and sequence ranks that divide a layer's experts among them"},
       {"zero_stage", "auto", whole(&C::zero_stage, 0, 3), kFree,
        "Shards optimizer state (1), gradients too (2), weights too (3). `deepspeed: zero2` means 2"},
       {"between_nodes", "auto", choice(&C::between_nodes, {"auto", "direct", "by_node", "once_a_step"}), kFree,
        "`by_node` sums gradients within a node before they cross; `once_a_step` also over a step's micro-batches"},
       {"pipeline_overlap", "auto", boolean(&C::pipeline_overlap), kFree,
        "Passes activations between stages while they compute, and holds about twice as many"},
       {"transport", "auto", choice(&C::transport, {"auto", "mpi", "nccl"}), kFree,
        "What carries tensors; `auto` is NCCL where each rank has its own GPU"},
       {"share_gpus", "false", boolean(&C::share_gpus), kFree,
        "Lets several ranks use one GPU, which is slow and serves for testing a layout"},
       {"gradient_checkpointing", "auto", boolean(&C::gradient_checkpointing), kFree,
        "Recomputes layers in the backward pass; `auto`, only as many as memory requires"},
       {"loss_chunk_tokens", "auto", whole(&C::loss_chunk_tokens, 1), kFree, "Tokens whose logits exist at once"},
       {"offload_activations", "auto", boolean(&C::offload_activations), kFree,
        "Keeps what layers save for the backward pass in host memory"},
       {"offload_optimizer", "auto", boolean(&C::offload_optimizer), kFree,
        "Keeps master weights and moments in host memory"},
       {"device_memory", "auto", bytes(&C::device_memory), kFree,
        "The memory that a rank may plan with; `auto` is the GPU's, or a CPU rank's share of the job's"}}};
}

KeyArea run_keys() {
  return {
      "Saving, stopping and reporting",
      {{"output_dir", "", text(&C::output_dir), kFree, "The run directory"},
       {"add_version", "false", boolean(&C::add_version), kFree, "Gives each launch a new folder below it"},
       {"resume_from_checkpoint", "auto", text(&C::resume_from_checkpoint), kFree, "`auto`, `never` or a checkpoint"},
       {"resume_allow_changes", "", list(&C::resume_allow_changes), kFree,
        "Keys marked † whose change is meant; `dataset` and `model` for their content, `max_steps` for a shorter run"},
       unset_is_default({"save_strategy", "steps", choice(&C::save_strategy, {"steps", "epoch", "no"}), kFree,
                         "Saves by `save_steps`, after each epoch, or by neither; `save_minutes` holds with all"}),
       {"save_steps", "500", whole(&C::save_steps, 0), kFree, "Saves after every so many steps; 0 never does"},
       {"save_minutes", "30", real(&C::save_minutes, kFromZero), kFree, "Saves this long after the last; 0 never does"},
       {"save_total_limit", "2", whole(&C::save_total_limit, 1), kFree, "Checkpoints to keep"},
       {"save_only_model", "false", boolean(&C::save_only_model), kFree,
        "Leaves the optimizer out of checkpoints, except on a stop. Those without it cannot be resumed"},
       {"save_in_background", "auto", boolean(&C::save_in_background), kFree,
        "Writes from a copy while training goes on; `auto`, where host memory allows"},
       {"max_shard_size", "5GB", bytes(&C::max_shard_size), kFree, "Of a safetensors file in `final/`"},
       {"exit_interval", "none", whole(&C::exit_interval, 1), kFree, "Stops after each step whose number it divides"},
       {"exit_duration_in_mins", "none", real(&C::exit_duration_in_mins, kPositive), kFree,
        "Saves and stops within this time of the launch"},
       {"collective_timeout_s", "1800", real(&C::collective_timeout_s, kPositive), kFree,
        "Ends the job when a rank has waited this long for others"},
       unset_is_default({"logging_strategy", "steps", choice(&C::logging_strategy, {"steps", "epoch", "no"}), kFree,
                         "Logs by `logging_steps`, after each epoch, or only the first and last step"}),
       {"logging_steps", "5", whole(&C::logging_steps, 1), kFree, "Logs every so many steps, and the first and last"},
       {"report_to", "tensorboard", list(&C::report_to), kFree,
        "`tensorboard`, or a tracker such as `wandb` to sync to later, writes event files to `runs/`; `none` does not"},
       unset_is_default({"eval_strategy", "auto", choice(&C::eval_strategy, {"auto", "steps", "epoch", "no"}), kFree,
                         "Evaluates by `eval_steps`, after each epoch, or never; `auto` is steps if `eval_steps` is "
                         "set, else `save_strategy`"}),
       {"eval_steps", "auto", whole(&C::eval_steps, 0), kFree,
        "Evaluates every so many steps, and at the end; `auto` is `save_steps`"},
       {"eval_iters", "none", whole(&C::eval_iters, 1), kFree,
        "Evaluates only so many global batches of the validation data, the same each time"},
       {"eval_on_start", "auto", boolean(&C::eval_on_start), kFree,
        "Evaluates before the first step, as a baseline. `auto` does; `true` also gives it a line of the log"},
       {"metric_for_best_model", "loss",
        choice(&C::metric_for_best_model, {"loss", "token_acc", "rewards/accuracies", "rewards/margins"}), kFree,
        "Picks the best checkpoint, which is never pruned"},
       {"load_best_model_at_end", "auto", boolean(&C::load_best_model_at_end), kFree,
        "Makes `final/` of the best checkpoint, not the last; `auto`, where `early_stop_interval` is set"},
       {"early_stop_interval", "none", whole(&C::early_stop_interval, 1), kFree,
        "Finishes after this many evaluations in a row that are no better"}}};
}

}  // namespace

Key unset_is_default(Key key) {
  key.binding.set = [set = key.binding.set, usual = key.default_value](RunConfig& config, const Json& value) {
    const Json& only = value.is_array() && value.size() == 1 ? value.front() : value;
    const bool is_unset = only.is_string() ? lowered(only) == "none" || lowered(only) == "null" : only.empty();
    return set(config, is_unset ? Json(usual) : value);
  };
  return key;
}

const std::vector<KeyArea>& key_areas() {
  static const std::vector<KeyArea> areas{model_keys(),        data_keys(),      dataset_keys(),   batch_keys(),
                                          schedule_keys(),     optimizer_keys(), objective_keys(), tuning_keys(),
                                          quantization_keys(), tower_keys(),     layout_keys(),    run_keys()};
  return areas;
}

const Key* find_key(const std::string& name) {
  for (const KeyArea& area : key_areas()) {
    for (const Key& key : area.keys) {
      if (key.name == name) return &key;
    }
  }
  return nullptr;
}

std::vector<std::string> key_names() {
  std::vector<std::string> names;
  for (const KeyArea& area : key_areas()) {
    for (const Key& key : area.keys) names.push_back(key.name);
  }
  return names;
}

std::string to_json(const RunConfig& config) {
  Json all{{kVersionKey, kConfigFormatVersion}};
  for (const std::string& name : key_names()) all[name] = find_key(name)->binding.get(config);
  return all.dump(2, ' ', false, Json::error_handler_t::replace);
}

std::map<std::string, std::string> defining_keys(const RunConfig& config) {
  std::map<std::string, std::string> values;
  for (const std::string& name : key_names()) {
    const Key& key = *find_key(name);
    if (key.effect == Effect::free) continue;
    values[name] = key.binding.get(config).dump(-1, ' ', false, Json::error_handler_t::replace);
  }
  return values;
}

std::string key_reference() {
  std::string page;
  for (const KeyArea& area : key_areas()) {
    page += str("## ", area.title, "\n\n| Key | Default | Takes | Meaning |\n|---|---|---|---|\n");
    for (const Key& key : area.keys) {
      page += str("| `", key.name, key.effect == Effect::free ? "` | " : "` † | ", key.default_value, " | ",
                  key.binding.accepts, " | ", key.meaning, " |\n");
    }
    page += "\n";
  }
  return page +
         "† Alters the mathematics: a run does not resume across a change unless `resume_allow_changes` names it.\n";
}

}  // namespace longhaul
