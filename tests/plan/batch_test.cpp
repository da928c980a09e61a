#include "longhaul/plan/batch.hpp"

#include <gmock/gmock.h>

#include <algorithm>
#include <functional>
#include <numeric>
#include <set>

#include "longhaul/plan/elasticity.hpp"
#include "longhaul/plan/straggler.hpp"
#include "longhaul/plan/timeline.hpp"

#include "config/load.hpp"
#include "support/refusal.hpp"

namespace longhaul {
namespace {

using test::from_flags;
using testing::ElementsAre;
using testing::HasSubstr;

TEST(Batch, TheGlobalSizeHoldsOnAnyRanks) {
  const BatchSize batch = plan_batch(from_flags({"--global_batch_size=10", "--micro_batch_size=2"}), 3);
  EXPECT_EQ(batch.global, 10);
  EXPECT_EQ(batch.accumulation, 2);
  EXPECT_DOUBLE_EQ(batch.idle_share, 1 - 10.0 / 12);
  EXPECT_EQ(plan_batch(from_flags({}), 100).global, 16);
}

TEST(Batch, PerDeviceKeysFixItAtTheFirstLaunch) {
  const RunConfig run = from_flags({"--per_device_train_batch_size=2", "--gradient_accumulation_steps=3"});
  EXPECT_EQ(plan_batch(run, 4).global, 24);
  EXPECT_EQ(plan_batch(run, 3, 24).global, 24);
  EXPECT_EQ(plan_batch(from_flags({"--per_device_train_batch_size=2"}), 3).global, 18);
  EXPECT_THAT(
      test::refusal([] { plan_batch(from_flags({"--global_batch_size=4", "--gradient_accumulation_steps=2"}), 1); }),
      HasSubstr("not both"));
}

TEST(Batch, SizesThatAreChosenCountAsOne) {
  const auto global = [](const std::string& size) {
    return global_batch_of(from_flags({"--gradient_accumulation_steps=3", size}), 4);
  };
  EXPECT_EQ(global("--sequence_parallel_size=auto"), 12);
  EXPECT_EQ(global("--context_parallel_size=2"), 6);
  EXPECT_EQ(global("--tensor_model_parallel_size=4"), 3);
}

TEST(Batch, DealsByCost) { EXPECT_THAT(deal_rows({1, 5, 2, 2}, 2), ElementsAre(ElementsAre(1), ElementsAre(2, 3, 0))); }

std::string section(const std::string& fields) { return R"({"enabled": true, )" + fields + "}"; }

TEST(Elasticity, PicksDeepSpeedsBatch) {
  const Elasticity large = *read_elasticity(section(
      R"("max_train_batch_size": 10000, "micro_batch_sizes": [8, 12, 16, 17], "min_gpus": 32, "max_gpus": 1500, "version": 0.1)"));
  EXPECT_EQ(large.global_batch, 9792);
  EXPECT_EQ(large.micro_batch_for(64), 17);
  const std::string tie = R"("max_train_batch_size": 40, "micro_batch_sizes": [3, 5], "max_gpus": 2)";
  EXPECT_EQ(read_elasticity(section(tie))->global_batch, 36);
  EXPECT_EQ(read_elasticity(section(tie + R"(, "prefer_larger_batch": false)"))->global_batch, 30);
  EXPECT_EQ(read_elasticity(section(R"("max_train_batch_size": 100, "micro_batch_sizes": [8, 10, 12])"))->global_batch,
            96);
}

TEST(Elasticity, CountsDataRanksAndKeepsItsBatch) {
  RunConfig run = from_flags({});
  run.elasticity =
      section(R"("max_train_batch_size": 256, "micro_batch_sizes": [1, 2, 4], "min_gpus": 8, "max_gpus": 64,
                              "num_gpus_per_node": 8, "model_parallel_size": 2)");
  EXPECT_THAT(read_elasticity(run.elasticity)->even_counts, ElementsAre(4, 8, 12, 16, 20, 24));
  for (int ranks = 4; ranks <= 32; ++ranks) EXPECT_EQ(plan_batch(run, ranks).global, 240);
  const BatchSize even = plan_batch(run, 8);
  EXPECT_EQ(even.micro, 2);
  EXPECT_EQ(even.accumulation, 15);
  EXPECT_GT(plan_batch(run, 7).idle_share, 0);
  for (const int ranks : {3, 33})
    EXPECT_THAT(test::refusal([&] { plan_batch(run, ranks); }), HasSubstr("4, 8, 12, 16, 20, 24"));
  run.given.insert("global_batch_size");
  EXPECT_THAT(test::refusal([&] { plan_batch(run, 8); }), HasSubstr("remove global_batch_size"));
}

TEST(Elasticity, RefusesBadSections) {
  const std::string good = R"("max_train_batch_size": 8, "micro_batch_sizes": [2], )";
  for (const auto& [field, name] : std::vector<std::pair<std::string, std::string>>{
           {R"("micro_batch_sizes": [2, 16])", "micro_batch_sizes"},
           {R"("micro_batch_sizes": [0.5])", "micro_batch_sizes"},
           {R"("version": 0.15)", "version"},
           {R"("min_gpus": 4, "max_gpus": 2)", "max_gpus"},
           {R"("version": 0.1, "model_parallel_size": 2)", "model_parallel_size"},
           {R"("most_gpus": 2)", "most_gpus"}}) {
    EXPECT_THAT(test::refusal([&] { read_elasticity(section(good + field)); }), HasSubstr(name));
  }
  EXPECT_FALSE(read_elasticity(R"({"enabled": false})"));
}

TEST(Timeline, CountsSteps) {
  const auto last_step = [](const RunConfig& run) { return Timeline(run, 12, 5).last_step(); };
  EXPECT_EQ(last_step(from_flags({})), 9);
  EXPECT_EQ(last_step(from_flags({"--num_train_epochs=1.5"})), 5);
  EXPECT_EQ(last_step(from_flags({"--max_steps=50"})), 50);
  EXPECT_EQ(last_step(from_flags({"--max_steps=50", "--max_epochs=2"})), 6);
}

TEST(Timeline, EndsAStreamByItsStepsOrItsPasses) {
  using enum Timeline::Standing;
  const RunConfig both = from_flags({"--max_steps=50", "--max_epochs=2", "--num_train_epochs=1"});
  const Timeline timeline(both, std::nullopt, 5);
  EXPECT_EQ(timeline.standing(49, {1, 7}), under_way);
  EXPECT_EQ(timeline.standing(50, {1, 7}), at_end);
  EXPECT_EQ(timeline.standing(6, {2, 0}), at_end);
  EXPECT_EQ(timeline.standing(7, {2, 5}), past_end);
  EXPECT_EQ(timeline.expected_last_step(3, 0.5), 12);
  EXPECT_EQ(timeline.expected_last_step(3, 0.01), 50);
  EXPECT_EQ(timeline.expected_last_step(3, 1.999999), 4);
  EXPECT_EQ(timeline.expected_last_step(3, 2), 3);

  const auto length = [](const RunConfig& run) { return Timeline(run, std::nullopt, 5).describe(); };
  EXPECT_EQ(length(both), "50 steps or 2 epochs of a stream, whichever ends first");
  EXPECT_EQ(length(from_flags({"--max_steps=50"})), "50 steps of a stream that cycles");
  EXPECT_EQ(length(from_flags({"--num_train_epochs=4"})), "4 epochs of a stream");
  EXPECT_EQ(length(from_flags({"--num_train_epochs=4", "--max_epochs=1"})), "1 epoch of a stream");
}

TEST(Timeline, RefusesAStreamWhoseLengthItWouldNeed) {
  const auto verdict = [](const RunConfig& run) { return test::refusal([&] { check_stream_length(run); }); };
  const std::string constant = "--lr_scheduler_type=constant_with_warmup";
  EXPECT_EQ(verdict(from_flags({"--max_steps=5", "--num_train_epochs=1.5"})), "accepted");
  EXPECT_EQ(verdict(from_flags({constant, "--warmup_steps=3"})), "accepted");
  EXPECT_THAT(verdict(from_flags({"--max_epochs=2"})), testing::StartsWith("max_steps is not set"));
  EXPECT_THAT(verdict(from_flags({constant, "--warmup_ratio=0.1"})), testing::StartsWith("max_steps is not set"));
  EXPECT_THAT(verdict(from_flags({constant, "--num_train_epochs=1.5"})),
              testing::StartsWith("num_train_epochs is 1.5"));
}

TEST(Timeline, WarmsUpAndDecaysToTheFloor) {
  RunConfig run = from_flags({"--learning_rate=1", "--min_lr=0.2", "--max_steps=10", "--warmup_ratio=0.11"});
  const Timeline timeline(run, 1, 1);
  EXPECT_DOUBLE_EQ(timeline.learning_rate(0), 0);
  EXPECT_DOUBLE_EQ(timeline.learning_rate(1), 0.5);
  EXPECT_DOUBLE_EQ(timeline.learning_rate(2), 1);
  EXPECT_DOUBLE_EQ(timeline.learning_rate(6), 0.6);
  run.lr_scheduler_type = "linear";
  EXPECT_DOUBLE_EQ(timeline.learning_rate(8), 0.4);
  run.lr_scheduler_type = "constant_with_warmup";
  EXPECT_DOUBLE_EQ(timeline.learning_rate(8), 1);
}

TEST(Timeline, HasMegatronsStableScheduleAndKeepsItsLastRate) {
  const RunConfig run = from_flags({"--lr=1", "--min_lr=0.2", "--train_iters=20", "--lr_decay_style=WSD",
                                    "--lr_decay_iters=10", "--lr_warmup_fraction=0.2", "--lr_wsd_decay_iters=4"});
  const Timeline timeline(run, 1, 1);
  EXPECT_DOUBLE_EQ(timeline.learning_rate(1), 0.5);
  EXPECT_DOUBLE_EQ(timeline.learning_rate(6), 1);
  EXPECT_NEAR(timeline.learning_rate(8), 0.2 + 0.8 * 0.41421356, 1e-8);
  for (const int64_t step : {10, 19}) EXPECT_DOUBLE_EQ(timeline.learning_rate(step), 0.2);
  const RunConfig cosine = from_flags({"--lr=1", "--max_steps=20", "--lr_decay_iters=10", "--min_lr_ratio=0.5"});
  EXPECT_DOUBLE_EQ(Timeline(cosine, 1, 1).learning_rate(5), 0.75);
  EXPECT_DOUBLE_EQ(Timeline(cosine, 1, 1).learning_rate(17), 0.5);
}

TEST(RowOrder, SortsStretchesByLengthAndResumesWithinThem) {
  const RunConfig run = from_flags({"--group_by_length=true"});
  const auto own_number = [](int64_t row) { return row; };
  RowOrder order(run, 23, 2, own_number);  // stretches of two steps
  std::vector<int64_t> rows;
  for (DataCursor cursor; cursor.epoch == 0;) {
    DataCursor resumed = cursor;
    const std::vector<int64_t> step = order.take(cursor);
    EXPECT_EQ(RowOrder(run, 23, 2, own_number).take(resumed), step);
    rows.insert(rows.end(), step.begin(), step.end());
  }
  EXPECT_EQ(std::set(rows.begin(), rows.end()).size(), 23U);
  for (size_t at = 0; at + 1 < rows.size(); ++at) EXPECT_TRUE(at % 4 == 3 || rows[at] > rows[at + 1]) << at;
  EXPECT_FALSE(std::ranges::is_sorted(rows, std::greater()));
}

std::vector<int64_t> epoch_order(const RunConfig& run, int64_t epoch, int64_t batch) {
  RowOrder order(run, 23, batch);
  std::vector<int64_t> rows;
  for (DataCursor cursor{epoch, 0}; cursor.epoch == epoch;) {
    for (const int64_t row : order.take(cursor)) rows.push_back(row);
  }
  return rows;
}

TEST(RowOrder, DiffersBetweenEpochsAndCoversEachRowOnce) {
  std::vector<int64_t> in_order(23);
  std::iota(in_order.begin(), in_order.end(), 0);
  const RunConfig run = from_flags({});
  for (int64_t epoch = 0; epoch < 3; ++epoch) {
    EXPECT_TRUE(std::ranges::is_permutation(epoch_order(run, epoch, 5), in_order));
    EXPECT_NE(epoch_order(run, epoch, 5), epoch_order(run, epoch + 1, 5));
    EXPECT_EQ(epoch_order(run, epoch, 5), epoch_order(from_flags({"--seed=1"}), epoch, 7));
  }
  EXPECT_NE(epoch_order(run, 0, 5), epoch_order(from_flags({"--data_seed=1"}), 0, 5));
  EXPECT_EQ(epoch_order(from_flags({"--dataset_shuffle=false"}), 1, 5), in_order);
}

TEST(Straggler, IsSlowForItsWorkAndStage) {
  const Mesh data{{1, 4, 1, 1, 1}}, pipeline{{2, 2, 1, 1, 1}};
  EXPECT_EQ(find_straggler({10, 10, 20, 11}, {1, 1, 1, 1}, data)->rank, 2);
  EXPECT_FALSE(find_straggler({10, 10, 20, 1}, {1, 1, 2, 0}, data));
  EXPECT_FALSE(find_straggler({0.01, 0.01, 0.05, 0.01}, {1, 1, 1, 1}, data));
  EXPECT_FALSE(find_straggler({10, 10, 20, 20}, {1, 1, 1, 1}, pipeline));
}

}  // namespace
}  // namespace longhaul
