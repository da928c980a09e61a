#include "config/schedule_keys.hpp"

#include <algorithm>
#include <string>

#include "config/bindings.hpp"

namespace longhaul {
namespace {

using namespace bind;
using C = RunConfig;

constexpr const char* kWsd = "warmup_stable_decay";

}  // namespace

KeyArea schedule_keys() {
  constexpr Effect defining = Effect::defining;
  const Range from_zero{}, fraction{0, false, 1};
  return {"Learning rate",
          {{"learning_rate", "1e-5", real(&C::learning_rate, from_zero), defining,
            "The schedule's peak; by default 1e-4 with LoRA"},
           {"lr_scheduler_type", "cosine",
            choice(&C::lr_scheduler_type, {"cosine", "linear", "constant", "constant_with_warmup", kWsd}), defining,
            "As in transformers"},
           {"min_lr", "0", real(&C::min_lr, from_zero), defining, "Where the decay ends"},
           {"min_lr_ratio", "0", real(&C::min_lr_ratio, fraction), defining,
            "The same, as a share of the peak; `warmup_stable_decay` also starts there"},
           {"warmup_steps", "0", whole(&C::warmup_steps, 0), defining, "Steps of warm-up"},
           {"warmup_ratio", "0", real(&C::warmup_ratio, fraction), defining, "The same, as a share of the schedule"},
           {"lr_decay_iters", "auto", whole(&C::lr_decay_iters, 1), defining,
            "The step at which the schedule ends and its last rate stays; `auto` is the run's last"},
           {"lr_wsd_decay_iters", "auto", whole(&C::lr_wsd_decay_iters, 0), defining,
            "For `warmup_stable_decay`, as are the next three: steps of decay; `auto` is a tenth of the schedule"},
           {"lr_wsd_stable_iters", "auto", whole(&C::lr_wsd_stable_iters, 0), defining,
            "Steps at the peak; `auto` is what warm-up and decay leave"},
           {"lr_wsd_warmup_style", "linear", choice(&C::lr_wsd_warmup_style, {"linear", "cosine", "1-sqrt"}), defining,
            "The shape of the warm-up"},
           unset_is_default({"lr_wsd_decay_style", "cosine",
                             choice(&C::lr_wsd_decay_style, {"cosine", "linear", "1-sqrt", "exponential"}), defining,
                             "The shape of the decay; by default `exponential` with `lr_decay_style: WSD`"})}};
}

void settle_schedule(const std::vector<Setting>& settings, RunConfig& config, Complaints& complaints) {
  const auto blame = [&](const std::string& key, const auto&... parts) {
    complaints.add(written_name(settings, key), written_name(settings, key), parts...);
  };
  const std::string& type = config.lr_scheduler_type;
  const RunConfig defaults = default_config();
  const auto refuse_if_changed = [&](const std::string& key, const char* advice) {
    const Binding& binding = find_key(key)->binding;
    if (binding.get(config) != binding.get(defaults)) blame(key, advice);
  };
  if (config.warmup_steps > 0 && config.warmup_ratio > 0) {
    complaints.add(written_name(settings, "warmup_ratio"), "give ", written_name(settings, "warmup_steps"), " or ",
                   written_name(settings, "warmup_ratio"), ", not both");
  }
  if (config.min_lr > 0 && config.min_lr_ratio > 0) blame("min_lr_ratio", " and min_lr say the same; give only one");
  if (config.min_lr > config.learning_rate) {
    blame("min_lr", " (", config.min_lr, ") must not be above learning_rate (", config.learning_rate, ")");
  }
  if (type.starts_with("constant")) {
    for (const char* key : {"min_lr", "min_lr_ratio", "lr_decay_iters"}) {
      refuse_if_changed(key, " has no effect with a constant lr_scheduler_type; remove it, or choose cosine or linear");
    }
  }
  if (type == "constant" && (config.warmup_steps > 0 || config.warmup_ratio > 0)) {
    blame(config.warmup_steps > 0 ? "warmup_steps" : "warmup_ratio",
          " has no effect with lr_scheduler_type: constant; set it to 0, or choose constant_with_warmup");
  }
  if (config.lr_decay_iters && *config.lr_decay_iters <= config.warmup_steps) {
    blame("lr_decay_iters", " counts the warm-up too, so it must be above ", config.warmup_steps);
  }
  if (type != kWsd) {
    if (config.lr_wsd_decay_style == "exponential")
      config.lr_wsd_decay_style = "cosine";  // as Megatron's args.json has it
    for (const char* key : {"lr_wsd_decay_iters", "lr_wsd_stable_iters", "lr_wsd_warmup_style", "lr_wsd_decay_style"}) {
      refuse_if_changed(key, " has no effect without lr_scheduler_type: warmup_stable_decay");
    }
  } else if (written_name(settings, "lr_scheduler_type") == "lr_decay_style" &&
             !config.given.contains("lr_wsd_decay_style")) {
    config.lr_wsd_decay_style = "exponential";
  }
}

}  // namespace longhaul
