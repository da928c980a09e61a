#include "longhaul/plan/expert_tiles.hpp"

#include <algorithm>
#include <numeric>

#include "longhaul/base/arithmetic.hpp"

namespace longhaul {
namespace {

// Every rank's sorted rows.
class SortedRows {
 public:
  SortedRows(const std::vector<int64_t>& counts, int ranks, const Share& held)
      : experts_(std::ssize(counts) / ranks), each_(experts_ / ranks), held_(held), starts_(counts.size() + 1) {
    std::partial_sum(counts.begin(), counts.end(), starts_.begin() + 1);
  }

  // Where the rows of `from` for a held expert of `to` start. With held.count it is where the last one's end.
  int64_t start(int from, int to, int64_t expert) const {
    return starts_[from * experts_ + to * each_ + held_.first + expert] - starts_[from * experts_];
  }

  int64_t between(int from, int to) const { return start(from, to, held_.count) - start(from, to, 0); }

  // How many of those rows are in a tile, for one expert.
  int64_t in_tile(int from, int to, int64_t expert, int64_t tile, int64_t tiles) const {
    return std::max<int64_t>(0, std::min(start(from, to, expert + 1), cut(from, to, tile + 1, tiles)) -
                                    std::max(start(from, to, expert), cut(from, to, tile, tiles)));
  }

  int64_t cut(int from, int to, int64_t tile, int64_t tiles) const {
    return start(from, to, 0) + between(from, to) * tile / tiles;
  }

 private:
  int64_t experts_, each_;
  Share held_;
  std::vector<int64_t> starts_;
};

}  // namespace

std::vector<ExpertTile> plan_expert_tiles(const std::vector<int64_t>& counts, ExpertRank own, const Share& held,
                                          int64_t most_rows) {
  const SortedRows rows(counts, own.size, held);
  int64_t busiest = 1;
  for (int rank = 0; rank < own.size; ++rank) {
    int64_t outgoing = 0, incoming = 0;
    for (int peer = 0; peer < own.size; ++peer) {
      outgoing += rows.between(rank, peer);
      incoming += rows.between(peer, rank);
    }
    busiest = std::max({busiest, outgoing, incoming});
  }

  const int64_t count = divide_up(busiest, most_rows);
  std::vector<ExpertTile> tiles(count);
  const auto append = [](std::vector<RowRun>& runs, int64_t& end, int peer, int64_t more) {
    if (more > 0) runs.push_back({.peer = peer, .first = end, .count = more});
    end += more;
  };
  for (int64_t index = 0; index < count; ++index) {
    ExpertTile& tile = tiles[index];
    for (int peer = 0; peer < own.size; ++peer) {
      int64_t first = rows.cut(own.rank, peer, index, count);
      append(tile.taken, first, peer, rows.cut(own.rank, peer, index + 1, count) - first);
      for (int64_t expert = 0; expert < held.count; ++expert) {
        append(tile.sent, tile.outgoing, peer, rows.in_tile(own.rank, peer, expert, index, count));
      }
    }
    for (int64_t expert = 0; expert < held.count; ++expert) {
      const int64_t before = tile.incoming;
      for (int peer = 0; peer < own.size; ++peer) {
        append(tile.received, tile.incoming, peer, rows.in_tile(peer, own.rank, expert, index, count));
      }
      tile.expert_rows.push_back(tile.incoming - before);
    }
  }
  return tiles;
}

}  // namespace longhaul
