#pragma once

#include <string>
#include <vector>

#include "longhaul/arch/cost.hpp"
#include "longhaul/arch/modules.hpp"
#include "longhaul/arch/op_traits.hpp"

namespace longhaul {

enum class Activation {
  silu,
  gelu,    // by its tanh formula
  clamped  // gpt-oss's: with the gate at most 7 and up within 7 of 0, gate * sigmoid(1.702 gate) * (up + 1)
};

// down(activation(gate) * up).
struct MlpSpec {
  struct Params {
    LinearParams inputs, output;
  };

  static constexpr OpTraits kTraits{};

  std::vector<LinearSpec> inputs;  // they give [gate | up]
  LinearSpec output;
  Activation activation = Activation::silu;

  Params declare(UnitBuilder& unit) const;
  Cost cost(const Extent& extent) const;
  static double mixing_flops(double /*tokens*/, double /*squared_lengths*/) { return 0; }
  void limit(SplitLimits& limits) const;
  std::string settings() const;
};

}  // namespace longhaul
