// Which keys a document sees where it leaves its prompt to the one before, and what the planner makes of pairs.
#include "longhaul/plan/shared_prompt.hpp"

#include <gmock/gmock.h>

#include <algorithm>
#include <numeric>

#include "longhaul/base/random.hpp"
#include "longhaul/plan/pair_work.hpp"
#include "longhaul/plan/token_shard.hpp"

#include "plan/models.hpp"

namespace longhaul {
namespace {

using testing::ElementsAre;

constexpr int32_t kSide = 1000;  // a token is kSide * the document that it first stands in + its position

void add_pair(Row& row, int32_t shared, int32_t first_length, int32_t second_length) {
  const auto first = static_cast<int32_t>(row.document_lengths.size());
  for (const int32_t length : {first_length, second_length}) {
    const auto own = static_cast<int32_t>(row.document_lengths.size());
    for (int32_t position = 0; position < length; ++position) {
      row.tokens.push_back(kSide * (position < shared ? first : own) + position);
      row.labels.push_back(position > shared ? row.tokens.back() : kNoLabel);
    }
    row.document_lengths.push_back(length);
  }
  row.pairs.push_back({.shared = shared});
}

Row random_pairs(uint64_t seed) {
  uint64_t draws = 0;
  const auto draw = [&](int below) { return static_cast<int32_t>(random_bits(seed, draws++) % below); };
  Row row;
  for (int pair = draw(3); pair >= 0; --pair) {
    const int32_t shared = draw(3) == 0 ? draw(2) : draw(40), first = shared + 2 + draw(20);
    add_pair(row, shared, first, shared + 2 + draw(20));
  }
  return row;
}

Workload dpo(const ModelSpec& model = test::eight_billion()) {
  return test::workload(4096, {"--rlhf_type", "dpo"}, model);
}

TokenShard shard_of(const Row& row, int ring, int rank) {
  return shard_tokens({row}, {{1, 1, ring, 1, 1}}, rank, 1, {}, shared_lengths(dpo(), std::span(&row, 1)));
}

TEST(SharedPrompt, OnlyTheRestOfTheSecondDocumentIsLaidOut) {
  Row row;
  add_pair(row, 3, 5, 6);
  const TokenShard shard = shard_of(row, 1, 0);
  EXPECT_THAT(shard.tokens, ElementsAre(0, 1, 2, 3, 4, 1003, 1004, 1005));
  EXPECT_THAT(shard.positions, ElementsAre(0, 1, 2, 3, 4, 3, 4, 5));
  EXPECT_THAT(shard.targets, ElementsAre(4, 1004, 1005));
  EXPECT_THAT(shard.documents, ElementsAre(0, 1, 1));
  EXPECT_THAT(plan_gathered_keys(shard.spans, shard.shared, 0).places, ElementsAre(0, 1, 2, 3, 4, 0, 1, 2, 5, 6, 7));
  EXPECT_THAT(plan_gathered_keys(shard.spans, shard.shared, 2).places, ElementsAre(0, 1, 2, 3, 4, 2, 5, 6, 7));
}

TEST(SharedPrompt, TheRingShowsEachAnswerEachTokenOfItsPromptOnce) {
  for (uint64_t seed = 0; seed < 60; ++seed) {
    const Row row = random_pairs(seed);
    const int ring = 2 + static_cast<int>(seed % 3);
    std::vector<int64_t> seen, wanted;
    for (int source = 0; source < ring; ++source) {
      const TokenShard shard = shard_of(row, ring, source);
      if (shard.shared.empty()) continue;
      for (const int64_t key : plan_prompt_block(shard.spans, shard.shared, source, ring).keys) {
        seen.push_back(shard.tokens[key]);
      }
    }
    for (int64_t pair = 0; pair < std::ssize(row.pairs); ++pair) {
      for (int64_t position = 0; position < row.pairs[pair].shared; ++position) {
        wanted.push_back(2 * pair * kSide + position);
      }
    }
    std::ranges::sort(seen);
    ASSERT_EQ(seen, wanted) << seed;
  }
}

TEST(SharedPrompt, AHaloHasTheKeysOfEachChunksWindowInOrder) {
  for (uint64_t seed = 0; seed < 60; ++seed) {
    const Row row = random_pairs(seed);
    const int ring = 2 + static_cast<int>(seed % 3), own = static_cast<int>(seed / 3) % ring;
    const auto window = static_cast<int64_t>(1 + seed % 31);
    const TokenShard shard = shard_of(row, ring, own);
    const HaloPlan plan = plan_halo(shard.spans, window, own, ring, shard.shared);
    std::vector<int64_t> keys(std::accumulate(plan.key_spans.begin(), plan.key_spans.end(), 0));
    for (int peer = 0; peer < ring; ++peer) {
      const std::vector<int64_t> sent = plan_halo(shard.spans, window, peer, ring, shard.shared).sent[own];
      const TokenShard held = shard_of(row, ring, peer);
      ASSERT_EQ(sent.size(), plan.placed[peer].size());
      for (size_t at = 0; at < sent.size(); ++at) keys[plan.placed[peer][at]] = held.tokens[sent[at]];
    }
    int64_t query = 0, key = 0;
    for (size_t span = 0; span < plan.key_spans.size(); ++span) {
      const auto document = static_cast<int64_t>(span % shard.spans.size());
      const int64_t first_key = std::max<int64_t>(0, shard.positions[query] - window + 1);
      query += shard.spans[document];
      ASSERT_EQ(plan.key_spans[span], shard.positions[query - 1] + 1 - first_key) << seed;
      for (int64_t position = first_key; position <= shard.positions[query - 1]; ++position, ++key) {
        if (document >= std::ssize(row.document_lengths) || position >= row.document_lengths[document]) continue;
        const bool is_shared = document % 2 == 1 && position < row.pairs[document / 2].shared;
        ASSERT_EQ(keys[key], kSide * (is_shared ? document - 1 : document) + position) << seed;
      }
    }
  }
}

TEST(PairWork, SizesAreThoseOfWhatIsLaidOut) {
  for (uint64_t seed = 0; seed < 20; ++seed) {
    const Row row = random_pairs(seed);
    for (const Sides sides : {Sides::both, Sides::first, Sides::second}) {
      const TokenShard shard = shard_of(sides_of(row, sides), 1, 0);
      const RowSize size = computed_size(dpo(), size_of(row), sides);
      EXPECT_EQ(size.tokens, std::ssize(shard.tokens));
      EXPECT_EQ(size.targets, std::ssize(shard.targets));
      EXPECT_EQ(size.squared_lengths,
                2 * std::accumulate(shard.positions.begin(), shard.positions.end(), int64_t{0}) + size.tokens);
    }
  }
}

TEST(PairWork, APairThatLongRopeTurnsInTwoWaysSharesNothing) {
  Workload work = dpo();
  work.model.ropes[0].long_frequencies = work.model.ropes[0].frequencies;
  work.model.ropes[0].original_length = 20;
  Row row;
  add_pair(row, 9, 20, 15);
  add_pair(row, 9, 20, 21);
  add_pair(row, 9, 30, 21);
  EXPECT_THAT(shared_lengths(work, std::span(&row, 1)), ElementsAre(0, 9, 0, 0, 0, 9));
  EXPECT_GE(computed_size(work, size_of(row), Sides::both).tokens, std::ssize(row.tokens) - 18);
}

TEST(PairWork, ALongPromptIsPlannedOnce) {
  const RowSize whole{.tokens = 20000,
                      .targets = 200,
                      .squared_lengths = 200'000'000,
                      .pairs = 1,
                      .chosen_targets = 100,
                      .second_tokens = 10000,
                      .squared_seconds = 100'000'000,
                      .shared_tokens = 9899,
                      .squared_shared = 9899 * 9899};
  const auto planned = [&](bool shares) {
    Workload work = dpo();
    work.run.share_prompts = shares;
    work.run.tensor_model_parallel_size = work.run.micro_batch_size = 1;
    work.run.gradient_checkpointing = false;
    work.rows = measure_rows(64, [&](int64_t) { return computed_size(work, whole, Sides::both); });
    return test::chosen(work, test::gpus(8, 1e12));
  };
  const Candidate once = planned(true), twice = planned(false);
  EXPECT_NEAR(once.memory.activations / twice.memory.activations, 0.505, 0.005);
  EXPECT_NEAR(once.time.compute / twice.time.compute, 0.51, 0.02);
}

}  // namespace
}  // namespace longhaul
