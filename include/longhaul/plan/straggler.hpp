#pragma once

#include <optional>
#include <vector>

#include "longhaul/plan/mesh.hpp"

namespace longhaul {

struct Straggler {
  int rank = 0;
  double slowdown = 1;
};

// The rank that most exceeds the usual time for its work, among the ranks of its pipeline stage, if it clearly lags.
// Both vectors are by rank.
std::optional<Straggler> find_straggler(const std::vector<double>& seconds, const std::vector<double>& work,
                                        const Mesh& mesh);

}  // namespace longhaul
