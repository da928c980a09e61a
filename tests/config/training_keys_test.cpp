#include <gmock/gmock.h>

#include <fstream>
#include <string>
#include <utility>
#include <vector>

#include "longhaul/config/cadence.hpp"

#include "config/load.hpp"
#include "support/scratch.hpp"

namespace longhaul {
namespace {

using test::load;
using test::refusal_of;
using testing::ElementsAre;
using testing::HasSubstr;

TEST(Cadence, EvaluationFollowsSavingUnlessItIsSet) {
  const RunConfig by_epoch = load("save_strategy: epoch\nsave_steps: 2");
  for (const Cadence& cadence : {saving_cadence(by_epoch), evaluation_cadence(by_epoch)}) {
    EXPECT_TRUE(cadence.is_due(3, 0));
    EXPECT_FALSE(cadence.is_due(2, 8));
    EXPECT_FALSE(cadence.is_due(0, 0));
  }
  EXPECT_EQ(evaluation_cadence(load("save_strategy: epoch\neval_strategy: steps\nsave_steps: 7")).interval, 7);
  EXPECT_FALSE(evaluates(load("save_strategy: no")));
  EXPECT_FALSE(saving_cadence(load("save_strategy: no")).is_ever_due());
  EXPECT_TRUE(evaluates(load("save_strategy: no\neval_strategy: epoch")));
  EXPECT_EQ(evaluation_cadence(load("save_strategy: no\neval_steps: 3")).interval, 3);
  EXPECT_EQ(evaluation_cadence(load("save_strategy: epoch\neval_steps: 3")).interval, 3);
}

TEST(TrainingKeys, NoneIsTheDefault) {
  for (const char* key : {"save_strategy", "eval_strategy", "merge_lora", "target_regex", "new_special_tokens",
                          "max_model_len", "lr_wsd_decay_iters", "moe_aux_loss_coeff", "group_by_length"}) {
    EXPECT_EQ(to_json(load("", {str("--", key), "None"})), to_json(load(""))) << key;
  }
}

TEST(TrainingKeys, BothSpellingsOfTheStableScheduleAgree) {
  const RunConfig theirs = load(
      "lr_scheduler_type: warmup_stable_decay\nlr_scheduler_kwargs: {num_decay_steps: 4, decay_type: 1-sqrt, "
      "num_cycles: 0.5}");
  EXPECT_EQ(to_json(theirs),
            to_json(load("lr_decay_style: WSD\nlr_wsd_decay_iters: 4\nlr_wsd_decay_style: minus_sqrt")));
  EXPECT_EQ(load("lr_decay_style: WSD").lr_wsd_decay_style, "exponential");
  EXPECT_EQ(load("lr_scheduler_type: warmup_stable_decay").lr_wsd_decay_style, "cosine");
}

TEST(TrainingKeys, ThoseThatCannotWorkTogetherAreRefused) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"lr_scheduler_kwargs: {num_decay_steps: 4}", "lr_scheduler_kwargs.num_decay_steps has no effect"},
      {"min_lr: 1e-6\nmin_lr_ratio: 0.1", "give only one"},
      {"lr_decay_iters: 5\nwarmup_steps: 5", "counts the warm-up"},
      {"save_strategy: no\nearly_stop_interval: 2", "which save_strategy: no turns off"},
      {"group_by_length: true\nstreaming: true", "cannot go with streaming"},
      {"moe_aux_loss_coeff: 1e-3\nrouter_aux_loss_coef: 1e-3", "give only one"},
      {"target_regex: .*", "set tuner_type: lora"},
      {"rope_scaling: dynamic", "a mapping, yarn or linear"},
      {"new_special_tokens: [a, '']", "a token is empty"},
      {"new_special_tokens: nowhere.txt", "there is no nowhere.txt"}};
  for (const auto& [keys, message] : cases) EXPECT_THAT(refusal_of(keys), HasSubstr(message));
}

TEST(TrainingKeys, AFileOfTokensIsReadAsUsersSaveIt) {
  const test::Scratch scratch;
  const std::string file = scratch.path() / "tokens.txt";
  std::ofstream(file) << "\uFEFF<a>\r\n\r\n<b> \t<c>\u00A0\r<a>\u3000<b>";
  EXPECT_THAT(load("", {"--new_special_tokens", "<b>", file, "two words"}).new_special_tokens,
              ElementsAre("<b>", "<a>", "<c>", "two words"));
  std::ofstream(file) << std::string("\xFF\xFE<\0a\0>\0", 8);
  EXPECT_THAT(refusal_of("", {"--new_special_tokens", file}), HasSubstr("is not UTF-8"));
  std::ofstream(file) << "\n";
  EXPECT_THAT(refusal_of("", {"--new_special_tokens", file}), HasSubstr("has no tokens"));
}

}  // namespace
}  // namespace longhaul
