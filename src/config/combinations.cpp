#include "config/combinations.hpp"

#include <algorithm>

#include "longhaul/config/cadence.hpp"

#include "config/keys.hpp"

namespace longhaul {
namespace {

class CombinationChecker {
 public:
  CombinationChecker(const RunConfig& config, const std::vector<Setting>& settings, Complaints& complaints)
      : config_(config), settings_(settings), complaints_(complaints) {}

  void check_length() const {
    if (config_.max_steps && written("max_steps") == "train_iters" && config_.given.contains("num_train_epochs") &&
        !config_.streaming) {
      blame("max_steps", " wins over num_train_epochs here, but loses to it in `megatron sft`; give only one");
    }
  }

  void check_tuning() const {
    if (config_.adapters.size() > 1) blame("adapters", " takes one directory, not ", config_.adapters.size());
    if (config_.tuner_type == "lora") {
      if (!config_.freeze_parameters.empty()) {
        blame("freeze_parameters", " is for full tuning; LoRA freezes all but the adapters and modules_to_save");
      }
      return;
    }
    constexpr const char* kAdvice =
        " has no effect with tuner_type: full; set tuner_type: lora, which is the default of `swift sft` but not of "
        "longhaul";
    if (!config_.target_regex.empty()) blame("target_regex", kAdvice);
    // args.json has every key, tuner_type included. A config without that one may well have meant LoRA.
    const bool means_full = config_.given.contains("tuner_type") || !config_.adapters.empty();
    const RunConfig defaults = default_config();
    for (const char* key : {"lora_rank", "lora_alpha", "lora_dropout", "use_rslora", "target_modules",
                            "target_parameters", "modules_to_save"}) {
      const Binding& binding = find_key(key)->binding;
      if (!config_.given.contains(key) || (means_full && binding.get(config_) == binding.get(defaults))) continue;
      blame(key, kAdvice);
    }
  }

  void check_packing() const {
    if (!config_.packing && config_.packing_length) {
      blame("packing_length", " has no effect without packing",
            config_.given.contains("packing") ? "" : ", which the per-device batch keys turn off",
            "; remove it, or set packing: true");
    }
    if (config_.packing || config_.packing_strategy != "concat") return;
    blame("packing_strategy", ": concat has no effect with packing: false; set it to binpack, or turn packing on");
  }

  void check_order() const {
    if (!config_.group_by_length || (config_.dataset_shuffle && !config_.streaming)) return;
    blame("group_by_length", " sorts an epoch's shuffled rows, so it cannot go with ",
          config_.streaming ? "streaming: true" : "dataset_shuffle: false");
  }

  void check_balancing() const {
    if (config_.moe_aux_loss_coeff == 0 || config_.router_aux_loss_coef == 0) return;
    blame("moe_aux_loss_coeff", " is router_aux_loss_coef on Megatron's scale; give only one");
  }

  void check_evaluating() const {
    if (evaluates(config_)) return;
    const char* cause = config_.eval_strategy == "no" ? "eval_strategy" : "save_strategy";
    if (config_.early_stop_interval || config_.load_best_model_at_end.value_or(false)) {
      blame(config_.early_stop_interval ? "early_stop_interval" : "load_best_model_at_end",
            " needs evaluations, which ", cause, ": no turns off; set eval_strategy to steps or epoch");
    }
  }

  void check_reporting() const {
    // Those that transformers knows.
    static const std::vector<std::string> trackers{"tensorboard", "wandb",   "swanlab",    "mlflow",  "trackio",
                                                   "comet_ml",    "clearml", "neptune",    "dagshub", "dvclive",
                                                   "azure_ml",    "flyte",   "codecarbon", "all"};
    for (const std::string& service : config_.report_to) {
      if (service == "none" && config_.report_to.size() > 1) blame("report_to", ": give either trackers or none");
      if (service == "none" || std::ranges::count(trackers, service) > 0) continue;
      blame("report_to", ": ", service, " is not a tracker; give none, or any of ", join(trackers));
    }
  }

  void check_resuming() const {
    const std::map<std::string, std::string> defining = defining_keys(config_);
    for (const std::string& name : config_.resume_allow_changes) {
      if (name == "dataset" || name == "max_steps" || defining.contains(name)) continue;
      if (name == "model" || name == "ref_model" || name == "teacher_model") continue;
      blame("resume_allow_changes", ": ", name, " is not a key that a resumed run checks; see `longhaul help keys`");
    }
  }

 private:
  std::string written(const std::string& key) const { return written_name(settings_, key); }

  template <class... Parts>
  void blame(const std::string& key, const Parts&... parts) const {
    complaints_.add(written(key), written(key), parts...);
  }

  const RunConfig& config_;
  const std::vector<Setting>& settings_;
  Complaints& complaints_;
};

}  // namespace

void check_combinations(const RunConfig& config, const std::vector<Setting>& settings, Complaints& complaints) {
  const CombinationChecker checker(config, settings, complaints);
  checker.check_length();
  checker.check_tuning();
  checker.check_packing();
  checker.check_order();
  checker.check_balancing();
  checker.check_evaluating();
  checker.check_reporting();
  checker.check_resuming();
}

}  // namespace longhaul
