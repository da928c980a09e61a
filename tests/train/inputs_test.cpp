// What a launch reads of a model's files.
#include "train/inputs.hpp"

#include <gmock/gmock.h>

#include "support/scratch.hpp"

namespace longhaul::train {
namespace {

TEST(StopTokens, AreOneOrAListAndMayStandInTheTextConfig) {
  using testing::ElementsAre;
  const test::Scratch scratch;
  const auto listed_in = [&](const char* text) { return stop_tokens_in(scratch.write("config.json", text)); };
  EXPECT_THAT(stop_tokens_in(scratch.path() / "absent.json"), ElementsAre());
  EXPECT_THAT(listed_in(R"({"eos_token_id": 2, "text_config": {"eos_token_id": 5}})"), ElementsAre(2));
  EXPECT_THAT(listed_in(R"({"eos_token_id": null, "text_config": {"eos_token_id": [5, 7]}})"), ElementsAre(5, 7));
}

}  // namespace
}  // namespace longhaul::train
