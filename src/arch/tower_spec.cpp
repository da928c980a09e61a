#include "longhaul/arch/tower_spec.hpp"

#include <algorithm>
#include <cmath>

namespace longhaul {
namespace {

double weights_of(const LinearSpec& linear) { return static_cast<double>(linear.outputs * linear.inputs); }

}  // namespace

bool TowerSpec::Side::has(const std::string& tensor) const {
  return std::ranges::any_of(prefixes, [&](const std::string& prefix) { return tensor.starts_with(prefix); });
}

int64_t TowerSpec::patch_values() const { return 3 * std::max<int64_t>(1, frames) * pictures.patch * pictures.patch; }

int64_t TowerSpec::table_side() const { return static_cast<int64_t>(std::sqrt(static_cast<double>(positions.rows))); }

// A product takes two operations for each weight and row, and its two gradients as many each. Attention has two
// products over a tile's pairs of patches.
double TowerSpec::flops(double patches, double squared_patches) const {
  double encoding = 2 * patches * static_cast<double>(patch_values() * width), aligning = 0;
  for (const TowerBlockSpec& block : blocks) {
    double weights = weights_of(block.output) + weights_of(block.up) + weights_of(block.down);
    for (const LinearSpec& input : block.inputs) weights += weights_of(input);
    encoding += 2 * patches * weights + 4 * squared_patches * static_cast<double>(width);
  }
  for (const AlignerSpec& one : aligners) {
    const double weights = weights_of(one.output) + (one.inner ? weights_of(*one.inner) : 0);
    aligning += 2 * patches / static_cast<double>(token_patches()) * weights;
  }
  return (encoder.trains ? 3 : 1) * encoding + (aligner.trains ? 3 : encoder.trains ? 2 : 1) * aligning;
}

}  // namespace longhaul
