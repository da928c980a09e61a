#include <gmock/gmock.h>

#include "config/load.hpp"

namespace longhaul {
namespace {

using test::load;
using test::refusal_of;
using testing::ElementsAre;
using testing::HasSubstr;

TEST(DatasetKeys, ThinkingIsAVariableOfTheTemplate) {
  const RunConfig both = load("enable_thinking: false\nchat_template_kwargs: {effort: low}");
  EXPECT_EQ(both.chat_template_kwargs, R"({"effort":"low","enable_thinking":false})");
  EXPECT_EQ(defining_keys(both), defining_keys(load("chat_template_kwargs: {enable_thinking: false, effort: low}")));
  EXPECT_EQ(to_json(load(to_json(both))), to_json(both));
  EXPECT_THAT(load(to_json(both), {"--enable_thinking"}).chat_template_kwargs, HasSubstr("true"));
  const RunConfig overruled = load("enable_thinking: false", {"--chat_template_kwargs", "{enable_thinking: true}"});
  EXPECT_EQ(load(to_json(overruled)).chat_template_kwargs, R"({"enable_thinking":true})");
  EXPECT_EQ(load("preserve_thinking: true\nenable_thinking: null").chat_template_kwargs,
            R"({"preserve_thinking":true})");
  EXPECT_THAT(refusal_of("enable_thinking: false\nchat_template_kwargs: {enable_thinking: true}"),
              HasSubstr("enable_thinking contradicts chat_template_kwargs"));
}

TEST(DatasetKeys, AreReadBackFromTheirOwnJson) {
  const RunConfig config =
      load("dataset: [a, b]", {"--interleave_prob", "0.9", "1e-1", "--model_name", "小黄", "Xiao Huang",
                               "--model_author", "2024", "--report_to", "WandB", "swanlab"});
  EXPECT_THAT(config.interleave_prob, ElementsAre(0.9, 0.1));
  EXPECT_THAT(config.model_name, ElementsAre("小黄", "Xiao Huang"));
  EXPECT_EQ(to_json(load(to_json(config))), to_json(config));
  EXPECT_EQ(to_json(load("interleave_prob: null\nstopping_strategy: null\nagent_template: null\nmodel_name: null")),
            to_json(load("")));
}

TEST(DatasetKeys, RefuseWhatCannotBeMeant) {
  for (const auto& [yaml, message] : std::vector<std::pair<std::string, std::string>>{
           {"dataset: [a, b, c]\ninterleave_prob: [1, 2]", "has 2 numbers, but needs one for each entry"},
           {"interleave_prob: [1, 0]", "interleave_prob must be a list of numbers"},
           {"interleave_prob: [1, half]", "interleave_prob must be a list of numbers"},
           {"stopping_strategy: all_exhausted", "has no effect without interleave_prob"},
           {"model_name: [a, b, c]", "model_name must be a name, or a Chinese and an English one"},
           {"agent_template: react_en", "agent_template must be one of none, hermes"}}) {
    EXPECT_THAT(refusal_of(yaml), HasSubstr(message));
  }
}

}  // namespace
}  // namespace longhaul
