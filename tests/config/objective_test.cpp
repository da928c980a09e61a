#include "longhaul/config/objective.hpp"

#include <gmock/gmock.h>

#include "longhaul/config/definition.hpp"

#include "config/load.hpp"

namespace longhaul {
namespace {

using test::load;
using test::refusal_of;
using testing::HasSubstr;

TEST(Objective, DefaultsFollowTheType) {
  const std::vector<std::tuple<std::string, double, std::string>> cases{
      {"dpo", 0.1, "last_round"}, {"orpo", 0.1, "default"},   {"simpo", 2, "last_round"},
      {"cpo", 0.1, "last_round"}, {"kto", 0.1, "last_round"}, {"gkd\nteacher_model: big", 0.5, "last_round"}};
  for (const auto& [type, beta, loss_scale] : cases) {
    const RunConfig config = load("tuner_type: lora\nrlhf_type: " + type);
    EXPECT_EQ(config.beta, beta) << type;
    EXPECT_EQ(config.loss_scale, loss_scale) << type;
    EXPECT_EQ(config.lora_dropout, 0) << type;
    EXPECT_EQ(to_json(load(to_json(config))), to_json(config)) << type;
  }
  EXPECT_EQ(load("rlhf_type: DPO").loss_type, "sigmoid");
  EXPECT_EQ(load("rlhf_type: dpo\nloss_type: [ipo]\nrpo_alpha: null").loss_type, "ipo");
  EXPECT_EQ(load("rlhf_type: cpo\nloss_type: simpo").rlhf_type, "simpo");
  EXPECT_EQ(load("rlhf_type: dpo\ntuner_type: lora\nlora_dropout: 0.1").lora_dropout, 0.1);
  EXPECT_EQ(load("rlhf_type: gkd\nteacher_model: big\nuse_chat_template: false").loss_scale, "default");
}

TEST(Objective, WhatCannotWorkIsRefusedByName) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"rlhf_type: rm", "rm is not supported, since no reward model"},
      {"rlhf_type: grpo", "grpo is not supported, since nothing is generated"},
      {"beta: 0.1", "beta has no effect with rlhf_type: none"},
      {"rlhf_type: orpo\nref_model: other", "ref_model has no effect with rlhf_type: orpo; it is for dpo, kto"},
      {"rlhf_type: dpo\nloss_type: apo_zero", "give one of sigmoid, hinge, ipo, robust"},
      {"rlhf_type: dpo\nloss_type: [sigmoid, sft]", "loss_type cannot be sigmoid, sft"},
      {"rlhf_type: kto\nloss_type: hinge", "loss_type cannot be hinge with rlhf_type: kto"},
      {"rlhf_type: dpo\nloss_type: ipo\nlabel_smoothing: 0.1", "label_smoothing has no effect with loss_type: ipo"},
      {"rlhf_type: dpo\nbeta: 0", "beta must be above 0"},
      {"rlhf_type: dpo\nenable_dft_loss: true", "enable_dft_loss is for supervised training"},
      {"rlhf_type: kto\npacking_strategy: concat", "concat would cut answers apart"},
      {"rlhf_type: dpo\ntruncation_strategy: split", "split would cut answers apart"},
      {"rlhf_type: dpo\nuse_chat_template: false", "set chat_template: raw"},
      {"rlhf_type: dpo\nloss_scale: all", "would count the prompt"},
      {"rlhf_type: gkd", "needs teacher_model"},
      {"rlhf_type: gkd\nteacher_model: big\nlmbda: 0.5", "lmbda must be 0"},
      {"rlhf_type: gkd\nteacher_model: big\nbeta: 2", "beta must be from 0 to 1"},
      {"rlhf_type: gkd\nteacher_model: big\nseq_kd: true", "seq_kd cannot be"},
      {"rlhf_type: kto\nmetric_for_best_model: rewards/accuracies", "does not measure rewards/accuracies"},
      {"rlhf_type: dpo\ntuner_type: lora\nadapters: a\nref_adapters: b", "ref_adapters cannot be"}};
  for (const auto& [yaml, message] : cases) EXPECT_THAT(refusal_of(yaml), HasSubstr(message));
  EXPECT_EQ(refusal_of("rlhf_type: dpo\ntuner_type: lora\nadapters: Tuned\nref_adapters: [Tuned]"), "accepted");
}

TEST(Objective, ASupervisedRunFromBeforeTheKeysIsUnchanged) {
  const Definition now = defining_keys(load("rlhf_type: null\nloss_type: cross_entropy\ntemperature: None"));
  Definition stored = now;
  for (const char* key : {"rlhf_type", "beta", "loss_type", "temperature", "gkd_logits_topk"}) {
    EXPECT_EQ(stored.erase(key), 1) << key;
  }
  EXPECT_EQ(with_implied_keys(stored), now);
  EXPECT_NE(defining_keys(load("rlhf_type: dpo")), defining_keys(load("rlhf_type: dpo\nbeta: 0.2")));
}

}  // namespace
}  // namespace longhaul
