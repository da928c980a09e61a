#include "config/objective_keys.hpp"

#include <algorithm>
#include <map>

#include "longhaul/config/objective.hpp"

#include "config/bindings.hpp"

namespace longhaul {
namespace {

using namespace bind;
using C = RunConfig;
using Words = std::vector<std::string>;

const Words kObjectives{"none", "dpo", "orpo", "simpo", "cpo", "kto", "gkd"};
const Words kDpoLosses{"sigmoid", "hinge", "ipo", "robust"};

bool is_among(const Words& words, const std::string& word) { return std::ranges::count(words, word) > 0; }

// Takes any word, or a list of them, so that check_objective can say why one will not do.
Binding word(Member<std::string> member, const Words& listed, Arity arity) {
  const auto set = [=](RunConfig& config, const Json& value) {
    Words words;
    for (const Json& item : value) {  // a scalar iterates over itself
      if (!item.is_string()) return false;
      words.push_back(lowered(item));
    }
    config.*member = join(words);
    return !value.is_object();
  };
  return {.arity = arity, .accepts = "one of " + join(listed), .set = set, .get = [=](const RunConfig& config) {
            return Json(config.*member);
          }};
}

// The first is the default. ms-swift's names for the cross-entropy all become `auto`.
Words loss_types_of(const RunConfig& config) {
  if (config.rlhf_type == "dpo") return kDpoLosses;
  if (config.rlhf_type == "cpo") return {"sigmoid"};
  if (config.rlhf_type == "simpo") return {"auto", "simpo", "sigmoid"};
  if (config.rlhf_type == "kto") return {"auto", "kto"};
  return {"auto", "cross_entropy", "loss_scale"};
}

class Checker {
 public:
  Checker(const RunConfig& config, Complaints& complaints) : config_(config), complaints_(complaints) {}

  bool check_type() const {
    const std::string& type = config_.rlhf_type;
    if (is_among(kObjectives, type)) return true;
    blame("rlhf_type", ": ", type, " is not supported",
          type == "rm"                      ? ", since no reward model is trained"
          : type == "ppo" || type == "grpo" ? ", since nothing is generated while training"
                                            : "",
          "; give one of ", join(kObjectives));
    return false;
  }

  // args.json has every key, so one that keeps its default passes.
  void check_keys_fit() const {
    static const std::map<std::string, Words> users{{"beta", {"dpo", "orpo", "simpo", "cpo", "kto", "gkd"}},
                                                    {"label_smoothing", {"dpo", "simpo", "cpo"}},
                                                    {"rpo_alpha", {"dpo"}},
                                                    {"share_prompts", {"dpo", "orpo", "simpo", "cpo", "kto"}},
                                                    {"ref_model", {"dpo", "kto"}},
                                                    {"cpo_alpha", {"simpo", "cpo"}},
                                                    {"simpo_gamma", {"simpo"}},
                                                    {"desirable_weight", {"kto"}},
                                                    {"undesirable_weight", {"kto"}},
                                                    {"teacher_model", {"gkd"}},
                                                    {"lmbda", {"gkd"}},
                                                    {"temperature", {"gkd"}},
                                                    {"sft_alpha", {"gkd"}},
                                                    {"gkd_logits_topk", {"gkd"}}};
    const RunConfig defaults = default_config();
    for (const auto& [key, types] : users) {
      const Binding& binding = find_key(key)->binding;
      if (is_among(types, config_.rlhf_type) || binding.get(config_) == binding.get(defaults)) continue;
      blame(key, " has no effect with rlhf_type: ", config_.rlhf_type, "; it is for ", join(types));
    }
  }

  void check_loss() const {
    if (const Words known = loss_types_of(config_); !is_among(known, config_.loss_type)) {
      blame("loss_type", " cannot be ", config_.loss_type, " with rlhf_type: ", config_.rlhf_type, "; ",
            config_.rlhf_type == "dpo" ? "give one of " + join(known) : "remove it");
    }
    if (config_.label_smoothing > 0 && (config_.loss_type == "hinge" || config_.loss_type == "ipo")) {
      blame("label_smoothing", " has no effect with loss_type: ", config_.loss_type, "; it is for sigmoid and robust");
    }
    if (config_.enable_dft_loss && !is_supervised(config_)) {
      blame("enable_dft_loss", " is for supervised training, not for rlhf_type: ", config_.rlhf_type);
    }
  }

  void check_pairs() const {
    if (!trains_pairs(config_)) return;
    if (config_.beta == 0 && config_.rlhf_type != "orpo") {
      blame("beta", " must be above 0 with rlhf_type: ", config_.rlhf_type, ", or preferences have no gradient");
    }
    if (config_.packing_strategy == "concat") {
      blame("packing_strategy", ": concat would cut answers apart, which rlhf_type: ", config_.rlhf_type,
            " scores whole; set it to binpack");
    }
    if (config_.truncation_strategy == "split") {
      blame("truncation_strategy", ": split would cut answers apart, which rlhf_type: ", config_.rlhf_type,
            " scores whole; set it to delete, left or right");
    }
    if (!config_.use_chat_template) {
      blame("use_chat_template",
            ": false would count the prompt as part of each answer; with rlhf_type: ", config_.rlhf_type,
            ", set chat_template: raw for text without roles");
    }
    if (config_.loss_scale.find("hermes") != std::string::npos) {
      blame("loss_scale", ": hermes weighs tokens, but rlhf_type: ", config_.rlhf_type, " scores whole answers");
    }
    if (config_.loss_scale.starts_with("all")) {
      blame("loss_scale", ": ", config_.loss_scale,
            " would count the prompt as part of each answer; with rlhf_type: ", config_.rlhf_type,
            ", set it to last_round or default");
    }
  }

  void check_distillation() const {
    if (!distils(config_)) return;
    if (config_.teacher_model.empty()) complaints_.add("", "rlhf_type: gkd needs teacher_model");
    if (config_.beta > 1) blame("beta", " must be from 0 to 1 with rlhf_type: gkd, where it mixes two divergences");
    if (config_.lmbda > 0)
      blame("lmbda", " must be 0: the student generates nothing, and learns on the data's answers");
  }

  void check_best_metric() const {
    const std::string& metric = config_.metric_for_best_model;
    const bool exists = metric == "rewards/accuracies" ? compares_answers(config_)
                        : metric == "rewards/margins"  ? trains_pairs(config_)
                                                       : true;
    if (!exists) blame("metric_for_best_model", ": rlhf_type: ", config_.rlhf_type, " does not measure ", metric);
  }

 private:
  template <class... Parts>
  void blame(const std::string& key, const Parts&... parts) const {
    complaints_.add(key, key, parts...);
  }

  const RunConfig& config_;
  Complaints& complaints_;
};

}  // namespace

KeyArea objective_keys() {
  constexpr Effect free = Effect::free, defining = Effect::defining;
  const Range from_zero{}, positive{.low_excluded = true};
  KeyArea area{
      "Preferences and distillation",
      {{"rlhf_type", "none", word(&C::rlhf_type, kObjectives, Arity::one), defining,
        "The objective; `none` is supervised training"},
       {"beta", "auto", real(&C::beta, from_zero), defining,
        "The scale of rewards; `auto` is 0.1, and 2 for `simpo`. For `gkd`, 0.5: from forward (0) to reverse KL (1)"},
       {"loss_type", "auto", word(&C::loss_type, kDpoLosses, Arity::list), defining,
        "The loss of a pair under `dpo`; `auto` is `sigmoid`"},
       {"label_smoothing", "0", real(&C::label_smoothing, {.high = 0.5, .high_excluded = true}), defining,
        "The share of pairs that are taken to be the wrong way round"},
       {"rpo_alpha", "0", real(&C::rpo_alpha, from_zero), defining,
        "`dpo` adds this multiple of the chosen answers' cross-entropy"},
       {"ref_model", "", text(&C::ref_model), free,
        "The reference of `dpo` and `kto`; by default the model that the run began with"},
       {"share_prompts", "true", boolean(&C::share_prompts), free,
        "Computes the prompt of a pair once, where the model and the layout allow it"},
       {"cpo_alpha", "1", real(&C::cpo_alpha, from_zero), defining,
        "`cpo` and `simpo` add this multiple of the chosen answers' cross-entropy"},
       {"simpo_gamma", "1", real(&C::simpo_gamma, from_zero), defining, "The margin that `simpo` aims for"},
       {"desirable_weight", "1", real(&C::desirable_weight, from_zero), defining, "Of desirable examples under `kto`"},
       {"undesirable_weight", "1", real(&C::undesirable_weight, from_zero), defining, "Of the others"},
       {"teacher_model", "", text(&C::teacher_model), free, "The model that `gkd` learns from"},
       {"lmbda", "0", real(&C::lmbda, {.high = 1}), free, "The share of answers that the student generates; must be 0"},
       {"temperature", "0.9", real(&C::temperature, positive), defining, "Divides both models' logits under `gkd`"},
       {"sft_alpha", "0", real(&C::sft_alpha, from_zero), defining, "`gkd` adds this multiple of the cross-entropy"},
       {"gkd_logits_topk", "none", whole(&C::gkd_logits_topk, 2), defining,
        "Restricts both distributions to this many of the teacher's likeliest tokens"}}};
  std::ranges::transform(area.keys, area.keys.begin(), unset_is_default);
  return area;
}

void settle_objective(RunConfig& config) {
  if (!config.beta && !is_supervised(config))
    config.beta = config.rlhf_type == "simpo" ? 2 : distils(config) ? 0.5 : 0.1;
  if (config.rlhf_type == "cpo" && config.loss_type == "simpo") config.rlhf_type = "simpo";  // TRL's way to ask for it
  const Words known = loss_types_of(config);
  if (config.loss_type == "auto" || (config.rlhf_type != "dpo" && is_among(known, config.loss_type))) {
    config.loss_type = known.front();
  }
  if (is_supervised(config)) return;
  if (!config.given.contains("loss_scale") && config.rlhf_type != "orpo" && config.use_chat_template)
    config.loss_scale = "last_round";
  // Noise in one of two models that are compared would count as a difference between them.
  if (!config.given.contains("lora_dropout") && config.tuner_type == "lora") config.lora_dropout = 0;
}

void check_objective(const RunConfig& config, Complaints& complaints) {
  const Checker checker(config, complaints);
  if (!checker.check_type()) return;
  checker.check_keys_fit();
  checker.check_loss();
  checker.check_pairs();
  checker.check_distillation();
  checker.check_best_metric();
}

}  // namespace longhaul
