#include <gmock/gmock.h>

#include <algorithm>

#include "longhaul/plan/mesh.hpp"
#include "longhaul/plan/pipeline.hpp"
#include "longhaul/plan/workload.hpp"

#include "plan/models.hpp"
#include "support/refusal.hpp"

namespace longhaul {
namespace {

using testing::HasSubstr;

TEST(Mesh, GivesUlyssesWhatTheHeadsAllow) {
  const auto layout = [](int ranks, const std::vector<std::string>& flags) {
    return plan_mesh(load_config(split_command_line(flags)), test::eight_billion(), ranks).describe();
  };
  EXPECT_EQ(layout(24, {"--sequence_parallel_size=12"}), "data 2 x ring 3 x Ulysses 4");
  EXPECT_EQ(layout(16, {"--sequence_parallel_size=4", "--tensor_model_parallel_size=4"}),
            "ring 2 x Ulysses 2 x tensor 4");
  EXPECT_EQ(layout(6, {"--context_parallel_size=2", "--pipeline_model_parallel_size=3"}), "pipeline 3 x ring 2");
  const auto refusal = [&](int ranks, const std::vector<std::string>& flags) {
    return test::refusal([&] { layout(ranks, flags); });
  };
  EXPECT_THAT(refusal(3, {"--sequence_parallel_size=2"}),
              HasSubstr("sequence_parallel_size 2 does not divide 3 ranks"));
  EXPECT_THAT(refusal(3, {"--sequence_parallel_size=3", "--context_parallel_size=1"}), HasSubstr("cannot share 8"));
  EXPECT_THAT(refusal(3, {"--tensor_model_parallel_size=3"}), HasSubstr("32 attention heads"));
  EXPECT_THAT(refusal(33, {"--pipeline_model_parallel_size=33"}), HasSubstr("only 32 layers"));
}

TEST(Mesh, NamesGroupsByTheirLowestRank) {
  const Mesh mesh{{2, 3, 1, 2, 2}};
  EXPECT_EQ(mesh.index(19, Axis::pipeline), 1);
  EXPECT_EQ(mesh.index(19, Axis::data), 1);
  EXPECT_EQ(mesh.leader(19, {Axis::data, Axis::ulysses}), 13);
}

TEST(Pipeline, StagesCoverTheLayersAndSpareTheHead) {
  const ModelSpec model = test::eight_billion();
  for (int count = 1; count <= model.layers(); ++count) {
    int64_t next = 0;
    for (const Stage& stage : plan_stages(model, count, full_rows(4096).sample[0])) {
      EXPECT_EQ(stage.first_layer, next);
      EXPECT_TRUE(stage.is_last || stage.layers() > 0);
      next = stage.end_layer;
    }
    EXPECT_EQ(next, model.layers());
  }
  const std::vector<Stage> two = plan_stages(model, 2, full_rows(4096).sample[0]);
  EXPECT_EQ(two[0].layers(), 17);
  EXPECT_NEAR(pipeline_idle_share(two, 9), 0.1, 0.01);
}

// The strictest transport: a transfer happens only while both ends are in their exchange.
bool completes(std::vector<std::vector<Action>> stages, int64_t micro_batches, bool overlapped) {
  std::vector<size_t> at(stages.size());
  std::vector<int64_t> forwards(stages.size()), backwards(stages.size());
  for (bool moved = true; std::exchange(moved, false);) {
    for (size_t stage = 0; stage < stages.size(); ++stage) {
      if (at[stage] == stages[stage].size()) continue;
      Action& own = stages[stage][at[stage]];
      if (stage + 1 < stages.size() && at[stage + 1] < stages[stage + 1].size()) {
        Action& next = stages[stage + 1][at[stage + 1]];
        const bool meet = (own.send_output || own.receive_gradient) && own.send_output == next.receive_input &&
                          own.receive_gradient == next.send_gradient;
        if (meet) own.send_output = own.receive_gradient = next.receive_input = next.send_gradient = std::nullopt;
        moved |= meet;
      }
      if (own.send_output || own.send_gradient || own.receive_input || own.receive_gradient) continue;
      if (own.forward && *own.forward != forwards[stage]++) return false;
      if (own.backward && *own.backward != backwards[stage]++) return false;
      if (backwards[stage] > forwards[stage]) return false;
      const int64_t most = most_in_flight(static_cast<int>(stage), static_cast<int>(stages.size()), overlapped);
      if (forwards[stage] - backwards[stage] > most) return false;
      ++at[stage];
      moved = true;
    }
  }
  return std::ranges::count(backwards, micro_batches) == std::ssize(stages);
}

TEST(Pipeline, NoScheduleDeadlocksOrHoldsTooMuch) {
  for (int count = 1; count <= 9; ++count) {
    for (int64_t micro_batches = 0; micro_batches <= 20; ++micro_batches) {
      std::vector<std::vector<Action>> stages(count);
      for (const bool overlapped : {false, true}) {
        const auto plan = overlapped ? plan_overlapped_schedule : plan_schedule;
        for (int stage = 0; stage < count; ++stage) stages[stage] = plan(stage, count, 0, micro_batches);
        EXPECT_TRUE(completes(stages, micro_batches, overlapped))
            << count << " stages, " << micro_batches << " micro-batches, overlapped " << overlapped;
      }
    }
  }
}

}  // namespace
}  // namespace longhaul
