#pragma once

#include <optional>
#include <string>

#include "longhaul/arch/mlp_spec.hpp"

namespace longhaul {

// Chooses a token's experts, those with the best scores, and weighs them by their scores. Among equals the lower index
// wins. A softmax over the best logits alone is the same as a softmax over all, normalized.
struct RouterSpec {
  enum class Scores { softmax, sigmoid };

  struct Params {
    LinearParams logits;
    std::optional<NormParams> norm;
    std::optional<ParamId> correction, expert_scales;  // [experts]; the first is wide, and not contiguous
  };

  LinearSpec logits;              // one output an expert
  bool is_linear_module = false;  // in transformers; PEFT's target_modules can name only such a router
  Scores scores = Scores::softmax;
  bool normalizes = true;  // the weights are divided by their sum
  double scale = 1;        // and then multiplied by this

  // The name of a float32 buffer that is added to the scores for choosing, but not for weighing; empty for none.
  std::string correction;
  // Consecutive experts form groups, which are scored by the sum of their best two. Only the best groups may be chosen.
  int64_t groups = 1, kept_groups = 1;

  // The name of a vector. If not empty, the router reads RMSNorm(input) * that / sqrt(hidden_size).
  std::string input_scale;
  double epsilon = 0;         // of that norm
  std::string expert_scales;  // the name of a vector with a last factor for each expert's weights; empty for none

  Params declare(UnitBuilder& unit) const;
  std::string settings() const;
};

// A mixture of experts: the weighted sum of the MLPs that the router chooses for a token, plus a shared one.
//
// Whatever their form in a model's files, a layer's experts are two matrices here and in checkpoints, in which the rows
// of one expert follow those of another. The expert ranks divide the experts evenly, and the tensor ranks divide each
// expert rank's again, so a rank holds some whole experts: one box of each matrix.
struct ExpertsSpec {
  struct Params {
    RouterSpec::Params router;
    std::optional<NormParams> norm;
    LinearParams inputs, output;  // sized for one expert; each of their parameters stacks held.padded such
    Share held;                   // among its expert rank's experts
    std::optional<MlpSpec::Params> shared;
    std::optional<LinearParams> shared_gate;
  };

  static constexpr OpTraits kTraits{};

  // A row is one token's visit to one expert. A tile has this many for each token of an MLP's tile.
  static constexpr int64_t kTileRowsPerToken = 2;
  // A rank keeps the activations of at most so many times an even share of the rows, and recomputes the rest.
  static constexpr double kMostKept = 1.25;

  std::string module;                       // in transformers, that of the routed experts: model.layers.0.mlp.experts
  std::string gate_up_module, down_module;  // the names of its two stacks of matrices
  int64_t layer = 0;
  int64_t count = 0, chosen = 0;  // experts in all, and for a token
  int64_t width = 0, hidden_size = 0;
  Activation activation = Activation::silu;
  bool bias = false;
  // transformers keeps each matrix as [experts, inputs, outputs], with gate and up alternating. So do adapters' files.
  bool is_transposed = false;
  RouterSpec router;
  std::optional<NormSpec> norm;           // of the experts' input, but not of the router's
  std::optional<MlpSpec> shared;          // every token passes through it
  std::optional<LinearSpec> shared_gate;  // one output, whose sigmoid multiplies the shared expert's result

  // Each expert's rows are those of its gate, then those of its up projection.
  LinearSpec gate_up() const { return {gate_up_module, count * 2 * width, hidden_size, bias}; }
  LinearSpec down() const { return {down_module, count * hidden_size, width, bias}; }

  Params declare(UnitBuilder& unit) const;
  Cost cost(const Extent& extent) const;
  static double mixing_flops(double /*tokens*/, double /*squared_lengths*/) { return 0; }
  void limit(SplitLimits& limits) const;
  std::string settings() const;
};

}  // namespace longhaul
