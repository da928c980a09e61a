#include "longhaul/plan/token_shard.hpp"

#include <gmock/gmock.h>

#include <numeric>
#include <set>

namespace longhaul {
namespace {

using testing::ElementsAre;

// Token t is the number t, and is labelled unless it begins a document.
Row counting_row(const std::vector<int32_t>& lengths) {
  Row row{.document_lengths = lengths};
  for (const int32_t length : lengths) {
    for (int32_t position = 0; position < length; ++position) {
      row.labels.push_back(position == 0 ? kNoLabel : static_cast<int32_t>(row.tokens.size()));
      row.weights.push_back(static_cast<float>(row.tokens.size()));
      row.tokens.push_back(static_cast<int32_t>(row.tokens.size()));
    }
  }
  return row;
}

TEST(TokenShard, ZigzagsEachDocument) {
  const TokenShard shard = shard_tokens({counting_row({8, 3})}, {{1, 1, 2, 1, 1}}, 0, 1);
  EXPECT_THAT(shard.tokens, ElementsAre(0, 1, 8, 6, 7, kPaddingToken));
  EXPECT_THAT(shard.positions, ElementsAre(0, 1, 0, 6, 7, 3));
  EXPECT_THAT(shard.labelled, ElementsAre(0, 1, 2, 3));
  EXPECT_THAT(shard.targets, ElementsAre(1, 2, 9, 7));
}

TEST(TokenShard, EveryTargetIsOnOneRankAndSharesShrink) {
  for (const std::vector<int32_t>& lengths : {std::vector{997}, {2}, {1, 13, 1, 2, 31}}) {
    const Row row = counting_row(lengths);
    for (const Mesh& mesh : {Mesh{}, Mesh{{1, 1, 1, 4, 1}}, Mesh{{1, 1, 3, 1, 1}}, Mesh{{1, 1, 2, 3, 2}}}) {
      std::multiset<int64_t> targets, wanted;
      for (int rank = 0; rank < mesh.ranks(); rank += mesh.size(Axis::tensor)) {
        const TokenShard shard = shard_tokens({row}, mesh, rank, 0.5);
        EXPECT_EQ(shard.tokens.size() % mesh.size(Axis::tensor), 0);
        EXPECT_LE(shard.tokens.size(), row.tokens.size() / mesh.sequence_size() + 2 * lengths.size() + 2);
        for (size_t index = 0; index < shard.labelled.size(); ++index) {
          EXPECT_EQ(shard.tokens[shard.labelled[index]] + 1, shard.targets[index]);
          EXPECT_EQ(shard.weights[index], 0.5 * shard.targets[index]);
          targets.insert(shard.targets[index]);
        }
      }
      for (const int32_t label : row.labels) wanted.insert(label);
      wanted.erase(kNoLabel);
      EXPECT_EQ(targets, wanted);
    }
  }
}

TEST(TokenShard, NoRowsIsAllPadding) {
  const TokenShard shard = shard_tokens({}, {{1, 1, 2, 1, 3}}, 0, 1);
  EXPECT_THAT(shard.tokens, testing::AllOf(testing::SizeIs(6), testing::Each(kPaddingToken)));
  EXPECT_TRUE(shard.labelled.empty());
}

TEST(Ring, EveryRankHasTheSameWork) {
  for (int ranks = 2; ranks <= 8; ++ranks) {
    for (int own = 0; own < ranks; ++own) {
      double blocks = 0;
      for (int source = 0; source < ranks; ++source) {
        for (const RingBlock& block : ring_blocks(own, source)) blocks += block.causal ? 0.5 : 1;
      }
      EXPECT_EQ(blocks, 2 * ranks);
    }
  }
}

TEST(Halo, FetchesExactlyTheWindowBeforeEachChunk) {
  const Mesh mesh{{1, 1, 3, 1, 1}};
  const Row row = counting_row({24, 6, 60});
  std::vector<TokenShard> shards(3);
  for (int rank = 0; rank < 3; ++rank) shards[rank] = shard_tokens({row}, mesh, rank, 1);
  for (const int64_t window : {1, 2, 5, 11, 59}) {
    for (int own = 0; own < 3; ++own) {
      const HaloPlan plan = plan_halo(shards[0].spans, window, own, 3);
      std::vector<int64_t> keys(std::accumulate(plan.key_spans.begin(), plan.key_spans.end(), 0)), wanted;
      for (int peer = 0; peer < 3; ++peer) {
        const std::vector<int64_t> sent = plan_halo(shards[0].spans, window, peer, 3).sent[own];
        ASSERT_EQ(sent.size(), plan.placed[peer].size());
        for (size_t index = 0; index < sent.size(); ++index)
          keys[plan.placed[peer][index]] = shards[peer].tokens[sent[index]];
      }
      for (size_t first = 0, chunk = 0; first < shards[own].tokens.size(); first += shards[0].spans[chunk++ % 3]) {
        const int64_t token = shards[own].tokens[first], before = std::min(window - 1, shards[own].positions[first]);
        for (int64_t key = token - before; key < token + shards[0].spans[chunk % 3]; ++key) wanted.push_back(key);
      }
      EXPECT_EQ(keys, wanted);
    }
  }
}

}  // namespace
}  // namespace longhaul
