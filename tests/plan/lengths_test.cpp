#include "longhaul/plan/lengths.hpp"

#include <gmock/gmock.h>

#include <set>

#include "longhaul/base/arithmetic.hpp"
#include "longhaul/base/random.hpp"
#include "longhaul/config/definition.hpp"
#include "longhaul/plan/micro_batches.hpp"
#include "longhaul/plan/packing.hpp"

#include "config/load.hpp"
#include "plan/models.hpp"
#include "support/refusal.hpp"

namespace longhaul {
namespace {

using test::from_flags;
using testing::ElementsAre;
using testing::HasSubstr;
using Words = std::vector<std::string>;

ModelSpec long_model() {
  ModelSpec model = test::eight_billion();
  model.max_positions = 131072;
  return model;
}

TEST(Lengths, SamplesMayBeAsLongAsTheModelAllowsAndRowsAreShorter) {
  const auto lengths = [](const Words& words) {
    const RunConfig run = from_flags(words);
    const int64_t longest = max_length_of(run, long_model());
    return std::vector{longest, packing_length_of(run, longest)};
  };
  EXPECT_THAT(lengths({}), ElementsAre(131072, 8192));
  EXPECT_THAT(lengths({"--max_length=32768"}), ElementsAre(32768, 32768));
  EXPECT_THAT(lengths({"--packing_length=100"}), ElementsAre(131072, 100));
  EXPECT_THAT(lengths({"--streaming"}), ElementsAre(8192, 8192));
  EXPECT_THAT(lengths({"--packing_strategy=concat"}), ElementsAre(8192, 8192));
}

TEST(Lengths, RowsAreLoweredOnlyWhereNoKeySaysOtherwise) {
  for (const char* key : {"--seed=1", "--max_length=512", "--micro_batch_size=2"}) {
    EXPECT_TRUE(lowers_packing_length(from_flags({key}))) << key;
  }
  for (const char* key : {"--global_batch_size=16", "--packing_length=512", "--streaming", "--packing_strategy=concat",
                          "--elasticity={enabled: true, max_train_batch_size: 8, micro_batch_sizes: [1]}"}) {
    EXPECT_FALSE(lowers_packing_length(from_flags({key}))) << key;
  }
  EXPECT_FALSE(lowers_packing_length(from_flags({"--packing", "--gradient_accumulation_steps=2"})));
}

TEST(Lengths, PerDeviceKeysCountSamplesUnlessPackingIsAskedFor) {
  for (const char* key : {"--per_device_train_batch_size=2", "--gradient_accumulation_steps=2"}) {
    EXPECT_FALSE(from_flags({key}).packing);
    EXPECT_TRUE(from_flags({key, "--packing"}).packing);
    EXPECT_TRUE(from_flags({key, "--packing_strategy=concat"}).packing);
    EXPECT_FALSE(from_flags({key, "--packing_length=9", "--max_length=9"}).packing_length);
    EXPECT_THAT(test::refusal([&] { from_flags({key, "--packing_length=9"}); }), HasSubstr("set packing: true"));
  }
}

TEST(Lengths, RowsAreLoweredJustFarEnoughForEnoughSteps) {
  for (const int64_t samples : {1, 16, 17, 100, 3199, 3201, 5040, 12000}) {
    for (const int64_t spread : {1, 60, 3000}) {
      std::vector<int64_t> lengths(samples);
      for (int64_t at = 0; at < samples; ++at)
        lengths[at] = 2 + static_cast<int64_t>(random_bits(samples, at) % spread);
      const auto steps = [&](int64_t capacity) { return divide_up(pack_best_fit(lengths, capacity).rows(), 16); };
      const int64_t wanted = std::min<int64_t>(200, divide_up(samples, 16));
      const int64_t lowered = lowered_packing_length(lengths, 2048, 16);
      EXPECT_GE(steps(lowered), wanted) << samples << " of up to " << spread;
      EXPECT_TRUE(lowered == 2048 || steps(lowered + 1) < wanted) << samples << " of up to " << spread;
    }
  }
}

TEST(Lengths, ConcatenatedTextGetsASmallerBatchInstead) {
  const auto batch = [](RunConfig run, int64_t rows) {
    settle_lengths(run, {.samples = 10000, .rows = rows, .packing_length = 512});
    EXPECT_EQ(run.packing_length, 512);
    return run.global_batch_size;
  };
  const RunConfig concat = from_flags({"--packing_strategy=concat"});
  EXPECT_EQ(batch(concat, 5000), 16);
  EXPECT_EQ(batch(concat, 1000), 5);
  EXPECT_EQ(batch(concat, 30), 1);
  EXPECT_EQ(batch(from_flags({}), 30), 16);
  EXPECT_EQ(batch(from_flags({"--packing_strategy=concat", "--global_batch_size=16"}), 30), 16);
  EXPECT_EQ(batch(keep_begun_values(concat, {{"global_batch_size", "16"}}), 30), 16);
}

TEST(Lengths, ARunKeepsWhatItBeganWith) {
  const Definition released{{"max_length", "8192"}, {"packing", "true"}, {"global_batch_size", "6"}, {"seed", "1"}};
  const RunConfig kept = keep_begun_values(from_flags({"--gradient_accumulation_steps=2"}), released);
  EXPECT_TRUE(kept.packing && kept.has_begun);
  EXPECT_THAT((std::vector{*kept.max_length, *kept.packing_length, kept.global_batch_size, kept.seed}),
              ElementsAre(8192, 8192, 6, 42));  // the seed is no default that varies: its change is refused

  EXPECT_EQ(keep_begun_values(from_flags({"--packing_length=64"}), released).packing_length, 64);
  const RunConfig freed = keep_begun_values(from_flags({"--resume_allow_changes=max_length"}), released);
  EXPECT_FALSE(freed.max_length || freed.packing_length);
  EXPECT_EQ(with_implied_keys({{"max_length", "64"}, {"packing", "false"}}).at("packing_length"), "null");
}

TEST(MicroBatches, ShortRowsMayBeJoinedUpToAFullRowOrATileARank) {
  const auto micros = [](const Words& words, int ranks = 1, int64_t longest = 300) {
    const Workload work{.run = from_flags(words), .model = long_model(), .rows = full_rows(longest), .on_gpu = true};
    const Mesh mesh = plan_mesh(work.run, work.model, ranks);
    std::vector<int64_t> sizes;
    for (const BatchSize& batch : micro_batch_options(work, mesh, plan_batch(work.run, mesh.size(Axis::data)))) {
      sizes.push_back(batch.micro);
      if (batch.joined) {
        EXPECT_EQ(batch.joined->tokens, batch.micro * std::min<int64_t>(longest, 8192));
      }
    }
    return sizes;
  };
  EXPECT_THAT(micros({}), ElementsAre(1, 2, 4, 8, 16));
  EXPECT_THAT(micros({}, 3), ElementsAre(1, 2, 3, 6));
  EXPECT_THAT(micros({"--global_batch_size=64"}), ElementsAre(1, 2, 4, 8, 16, 22));  // 27 rows would be as many passes
  EXPECT_THAT(micros({}, 1, 100'000), ElementsAre(1));
  EXPECT_THAT(micros({"--sequence_parallel_size=4"}, 4, 8192), ElementsAre(1, 2, 4));
  EXPECT_THAT(micros({"--per_device_train_batch_size=4", "--gradient_accumulation_steps=2"}), ElementsAre(4, 8));
  EXPECT_THAT(micros({"--micro_batch_size=2"}), ElementsAre(2));
}

TEST(MicroBatches, AreMeasuredInTokensOrInRows) {
  std::vector<RowSize> sizes;
  for (const int64_t tokens : {500, 100, 90, 20, 10, 10, 10}) sizes.push_back({.tokens = tokens});
  const std::vector<int64_t> rows{0, 1, 2, 3, 4, 5, 6};
  using Groups = std::vector<std::vector<int64_t>>;
  const auto split = [&](const BatchSize& batch) { return split_into_micro_batches(rows, sizes, batch); };
  using Joined = BatchSize::Joined;
  EXPECT_EQ(split({.micro = 2}), (Groups{{0, 1}, {2, 3}, {4, 5}, {6}}));
  EXPECT_EQ(split({.joined = Joined{.tokens = 200, .rows = 99}}), (Groups{{0}, {1, 2}, {3, 4, 5, 6}}));
  EXPECT_EQ(split({.joined = Joined{.tokens = 200, .rows = 3}}), (Groups{{0}, {1, 2}, {3, 4, 5}, {6}}));
}

}  // namespace
}  // namespace longhaul
