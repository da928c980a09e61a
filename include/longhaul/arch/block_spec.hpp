#pragma once

#include <optional>
#include <string>
#include <vector>

#include "longhaul/arch/ops.hpp"

namespace longhaul {

// x += scale * after(op(before(x))).
struct SublayerSpec {
  std::optional<NormSpec> before;
  OpSpec op;
  std::optional<NormSpec> after;
  double scale = 1;
  // With it, the sublayer runs beside the one before. Both read the same x, which gains this norm of their terms' sum.
  std::optional<NormSpec> joined;
};

struct BlockParams {
  struct Sublayer {
    std::optional<NormParams> before;
    OpParams op;
    std::optional<NormParams> after, joined;
  };

  std::vector<Sublayer> sublayers;
  std::optional<ParamId> output_scale;
};

// One layer of a model.
struct BlockSpec {
  std::vector<SublayerSpec> sublayers;
  std::string output_scale;  // a stored scalar that multiplies the layer's output; empty for none

  int64_t active_parameters = 0;  // that a token passes through; ModelSpec::add_block counts them

  // Its first op of a kind, or null.
  template <class Kind>
  const Kind* find() const {
    for (const SublayerSpec& sublayer : sublayers) {
      if (const Kind* op = std::get_if<Kind>(&sublayer.op)) return op;
    }
    return nullptr;
  }

  BlockParams declare(UnitBuilder& unit) const;
  Cost cost(const Extent& extent) const;

  // Of the forward and backward passes over documents of so many tokens in all, without recomputation.
  double flops(double tokens, double squared_lengths) const;

  std::string settings() const;
};

}  // namespace longhaul
