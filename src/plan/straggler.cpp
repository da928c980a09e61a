#include "longhaul/plan/straggler.hpp"

#include <algorithm>

namespace longhaul {

std::optional<Straggler> find_straggler(const std::vector<double>& seconds, const std::vector<double>& work,
                                        const Mesh& mesh) {
  constexpr double kClearSlowdown = 1.25, kClearDelaySeconds = 0.5;
  const int stage_ranks = mesh.ranks() / mesh.size(Axis::pipeline);
  std::optional<Straggler> worst;
  for (int first = 0; first < mesh.ranks(); first += stage_ranks) {
    std::vector<double> paces;
    for (int rank = first; rank < first + stage_ranks; ++rank) {
      if (work[rank] > 0) paces.push_back(seconds[rank] / work[rank]);
    }
    std::ranges::sort(paces);
    for (int rank = first; rank < first + stage_ranks; ++rank) {
      if (work[rank] <= 0) continue;
      const double expected = paces[(paces.size() - 1) / 2] * work[rank];
      if (expected <= 0 || seconds[rank] < expected + kClearDelaySeconds) continue;
      const double slowdown = seconds[rank] / expected;
      if (slowdown > (worst ? worst->slowdown : kClearSlowdown)) worst = {rank, slowdown};
    }
  }
  return worst;
}

}  // namespace longhaul
