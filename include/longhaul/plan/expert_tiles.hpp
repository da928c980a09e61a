#pragma once

#include <cstdint>
#include <vector>

#include "longhaul/arch/params.hpp"

// A row is one token's visit to one expert. Each expert rank sorts its rows by expert, so those for one rank are
// consecutive, and every tile takes an equal piece of each such stretch. A tile thus meets few experts, each with many
// rows, and its size is bounded at both ends however uneven the routing is.
namespace longhaul {

struct RowRun {
  int peer = 0;  // an expert rank; perhaps this one
  int64_t first = 0, count = 0;

  bool operator==(const RowRun&) const = default;
};

// What one rank does in a tile. The runs between two ranks match in order, and none is empty.
struct ExpertTile {
  std::vector<RowRun> taken;         // of this rank's sorted rows; laid end to end, they are the outgoing rows
  std::vector<RowRun> sent;          // of the outgoing rows
  std::vector<RowRun> received;      // of the incoming rows, which are ordered by expert and then by sender
  std::vector<int64_t> expert_rows;  // how many of those each expert of this rank has
  int64_t outgoing = 0, incoming = 0;
};

// `counts` [ranks,experts] are the rows that each expert rank has for each expert. Of each rank's equal share of the
// experts, only those `held` are visited. All ranks get equally many tiles, and at least one. Rounding may add a row
// for each rank to `most_rows`.
std::vector<ExpertTile> plan_expert_tiles(const std::vector<int64_t>& counts, ExpertRank own, const Share& held,
                                          int64_t most_rows);

}  // namespace longhaul
