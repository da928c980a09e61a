#pragma once

#include <optional>
#include <vector>

#include "longhaul/arch/tower_spec.hpp"

namespace longhaul {

struct LayerNormParams {
  ParamId weight = 0, bias = 0;
  int64_t size = 0;
  double epsilon = 0;
};

// A tower's parameters. Every tensor rank holds them whole.
struct TowerParams {
  struct Block {
    LayerNormParams attention_norm;
    LinearParams inputs, output;
    LayerNormParams mlp_norm;
    LinearParams up, down;
  };

  struct Aligner {
    std::optional<LayerNormParams> norm;
    std::optional<LinearParams> inner;
    LinearParams output;
  };

  explicit TowerParams(const TowerSpec& tower, const Tuning& tuning = {});

  // In the order of their use: the patches' projection with the positions, each block, any last norm, each aligner.
  std::vector<UnitSpec> units;
  size_t first_aligner_unit = 0;

  // The units [first_held, end_held) are the model's. They come first among the first stage's.
  size_t first_held = 0, end_held = 0;
  size_t first_trained = 0;  // or units.size()

  LinearParams projection;
  ParamId positions = 0;
  std::vector<Block> blocks;
  std::optional<LayerNormParams> last_norm;
  std::vector<Aligner> aligners;

  static constexpr size_t kFirstBlockUnit = 1;

  bool is_held(size_t unit) const { return unit >= first_held && unit < end_held; }
};

}  // namespace longhaul
