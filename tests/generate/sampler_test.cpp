#include "longhaul/generate/sampler.hpp"

#include <gmock/gmock.h>

#include <cmath>

namespace longhaul::generate {
namespace {

using testing::DoubleNear;
using testing::Pointwise;

// How often each of four tokens, of probabilities 0.1, 0.4, 0.2 and 0.3, is drawn.
std::vector<double> shares(Sampling sampling) {
  constexpr int draws = 20'000;
  const std::vector<float> logits{std::log(1.F), std::log(4.F), std::log(2.F), std::log(3.F)};
  std::vector<double> drawn(logits.size());
  for (; sampling.seed < draws; ++sampling.seed) drawn[choose_token(logits, {}, sampling)] += 1.0 / draws;
  return drawn;
}

auto near(const std::vector<double>& wanted) { return Pointwise(DoubleNear(0.012), wanted); }

TEST(Sampler, GreedyTakesTheLowestOfTheBest) { EXPECT_EQ(choose_token({1, 3, 3, 2}, {}, {}), 1); }

TEST(Sampler, APenaltyLowersEachSeenTokenOnceWhateverItsSign) {
  const std::vector<int32_t> history{0, 0, 0};
  EXPECT_EQ(choose_token({3, 2}, history, {.repetition_penalty = 1.4}), 0);
  EXPECT_EQ(choose_token({3, 2}, history, {.repetition_penalty = 1.6}), 1);
  EXPECT_EQ(choose_token({-2, -3}, history, {.repetition_penalty = 1.4}), 0);
  EXPECT_EQ(choose_token({-2, -3}, history, {.repetition_penalty = 1.6}), 1);
}

TEST(Sampler, DrawsFollowTheTemperedProbabilities) {
  EXPECT_THAT(shares({.temperature = 1}), near({0.1, 0.4, 0.2, 0.3}));
  EXPECT_THAT(shares({.temperature = 0.5}), near({1 / 30.0, 16 / 30.0, 4 / 30.0, 9 / 30.0}));
}

TEST(Sampler, TopKComesBeforeTopPAndBothKeepTheBest) {
  EXPECT_THAT(shares({.temperature = 1, .top_k = 2}), near({0, 4 / 7.0, 0, 3 / 7.0}));
  EXPECT_THAT(shares({.temperature = 1, .top_p = 0.75}), near({0, 4 / 9.0, 2 / 9.0, 3 / 9.0}));
  EXPECT_THAT(shares({.temperature = 1, .top_k = 3, .top_p = 0.75}), near({0, 4 / 7.0, 0, 3 / 7.0}));
  EXPECT_THAT(shares({.temperature = 1, .top_p = 0}), near({0, 1, 0, 0}));
}

TEST(Sampler, LogitsThatAreNotFiniteFail) { EXPECT_THROW(choose_token({1, NAN}, {}, {}), std::exception); }

}  // namespace
}  // namespace longhaul::generate
