#include "longhaul/plan/expert_tiles.hpp"

#include <gmock/gmock.h>

#include <algorithm>
#include <array>
#include <deque>

#include "longhaul/base/random.hpp"

namespace longhaul {
namespace {

using RowName = std::array<int64_t, 3>;  // the expert, the sender, and the row's place among the sender's

// Carries out the plans of all ranks, and returns the rows that each expert got.
std::vector<RowName> delivered(const std::vector<std::vector<RowName>>& sorted,
                               const std::vector<std::vector<ExpertTile>>& plans, int64_t each, const Share& held) {
  const size_t ranks = plans.size();
  std::vector<RowName> all;
  for (size_t index = 0; index < plans.front().size(); ++index) {
    std::vector<std::deque<std::vector<RowName>>> messages(ranks * ranks);
    for (size_t rank = 0; rank < ranks; ++rank) {
      const ExpertTile& tile = plans[rank].at(index);
      std::vector<RowName> outgoing;
      for (const RowRun& run : tile.taken) {
        outgoing.insert(outgoing.end(), sorted[rank].begin() + run.first, sorted[rank].begin() + run.first + run.count);
      }
      EXPECT_EQ(std::ssize(outgoing), tile.outgoing);
      for (const RowRun& run : tile.sent) {
        messages[rank * ranks + run.peer].emplace_back(outgoing.begin() + run.first,
                                                       outgoing.begin() + run.first + run.count);
      }
    }
    for (size_t rank = 0; rank < ranks; ++rank) {
      const ExpertTile& tile = plans[rank][index];
      std::vector<RowName> incoming(tile.incoming);
      for (const RowRun& run : tile.received) {
        auto& queue = messages[run.peer * ranks + rank];
        EXPECT_EQ(std::ssize(queue.at(0)), run.count);
        std::ranges::copy(queue.front(), incoming.begin() + run.first);
        queue.pop_front();
      }
      auto row = incoming.begin();
      for (int64_t expert = 0; expert < held.count; ++expert) {
        for (int64_t left = tile.expert_rows[expert]; left > 0; --left, ++row) {
          EXPECT_EQ(row->front(), static_cast<int64_t>(rank) * each + held.first + expert);
          all.push_back(*row);
        }
      }
    }
  }
  std::ranges::sort(all);
  return all;
}

TEST(ExpertTiles, EveryRowReachesItsExpertOnceAndNoTileIsTooLarge) {
  for (uint64_t seed = 0; seed < 200; ++seed) {
    uint64_t draws = 0;
    const auto draw = [&](int64_t below) { return static_cast<int64_t>(random_bits(seed, draws++) % below); };
    const int ranks = 1 + static_cast<int>(draw(4)), tensor_ranks = 1 + static_cast<int>(draw(3));
    const int64_t each = 1 + draw(4), experts = ranks * each, most = 1 + draw(30), favourite = draw(2 * experts);
    const Share held = share_of(each, static_cast<int>(draw(tensor_ranks)), tensor_ranks);
    std::vector<int64_t> counts;
    std::vector<std::vector<RowName>> sorted(ranks);
    std::vector<RowName> wanted;
    for (int64_t at = 0; at < ranks * experts; ++at) {
      const int64_t rank = at / experts, expert = at % experts, within = expert % each - held.first;
      counts.push_back(expert == favourite ? draw(100) : draw(2) * draw(9));
      for (int64_t left = counts.back(); left > 0; --left) {
        sorted[rank].push_back({expert, rank, std::ssize(sorted[rank])});
        if (within >= 0 && within < held.count) wanted.push_back(sorted[rank].back());
      }
    }
    std::vector<std::vector<ExpertTile>> plans;
    for (int rank = 0; rank < ranks; ++rank) {
      plans.push_back(plan_expert_tiles(counts, {.rank = rank, .size = ranks}, held, most));
      ASSERT_EQ(plans.back().size(), std::max<size_t>(1, plans.front().size()));
      for (const ExpertTile& tile : plans.back()) EXPECT_LT(std::max(tile.outgoing, tile.incoming), most + ranks);
    }
    std::ranges::sort(wanted);
    EXPECT_EQ(delivered(sorted, plans, each, held), wanted) << seed;
  }
}

}  // namespace
}  // namespace longhaul
