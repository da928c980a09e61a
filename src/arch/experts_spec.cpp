#include "longhaul/arch/experts_spec.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "longhaul/base/text.hpp"

namespace longhaul {
namespace {

// The most that a rank's tiles hold at once, in the backward pass. A row on its way is the input and the output's
// gradient, whose place the input's gradient takes. Between ranks all three are held at both ends, and for two tiles.
// The tile at work also has gate and up, the activation, and on a GPU a grouped product's result before it is copied.
double tile_bytes(const ExpertsSpec& spec, const Extent& extent) {
  const double most_rows = extent.tokens * extent.expert_ranks * static_cast<double>(spec.chosen);
  const double rows = std::min(most_rows, extent.tile_tokens * ExpertsSpec::kTileRowsPerToken);
  const int64_t travelling = (extent.expert_ranks > 1 ? 12 : 2) * spec.hidden_size;
  const int64_t grouped = extent.on_gpu ? std::max(spec.hidden_size, 2 * spec.width) : 0;
  return rows * static_cast<double>(travelling + 3 * spec.width + grouped) * extent.element;
}

}  // namespace

RouterSpec::Params RouterSpec::declare(UnitBuilder& unit) const {
  Params params{.logits = unit.router(logits)};
  if (!input_scale.empty()) {
    params.norm = {.weight = unit.shared_vector(input_scale, logits.inputs, TensorRole::norm, Init::ones),
                   .epsilon = epsilon};
  }
  if (!correction.empty()) params.correction = unit.float32_buffer(correction, logits.outputs);
  if (!expert_scales.empty()) {
    params.expert_scales = unit.shared_vector(expert_scales, logits.outputs, TensorRole::norm, Init::ones);
  }
  return params;
}

std::string RouterSpec::settings() const {
  return str(" router ", static_cast<int>(scores), normalizes, logits.bias, !correction.empty(), !input_scale.empty(),
             !expert_scales.empty(), ' ', scale, ' ', kept_groups, '/', groups);
}

ExpertsSpec::Params ExpertsSpec::declare(UnitBuilder& unit) const {
  Params params{.router = router.declare(unit),
                .norm = unit.norm(norm),
                .inputs = unit.experts(gate_up(), count, chosen),
                .output = unit.experts(down(), count, chosen),
                .held = unit.own_experts(count)};
  if (shared) params.shared = shared->declare(unit);
  if (shared_gate) {
    params.shared_gate = unit.whole(*shared_gate);
    params.shared_gate->allows_fp8 = false;
  }
  return params;
}

// Memory is for any routing, and traffic for an even one.
Cost ExpertsSpec::cost(const Extent& extent) const {
  const double choices = extent.tokens * static_cast<double>(chosen), rows = choices / extent.tensor_ranks;
  const double routing = choices * (sizeof(int32_t) + sizeof(float));
  const double kept_rows = extent.expert_ranks * extent.tensor_ranks > 1 ? kMostKept * rows : rows;
  Cost cost{.kept = {routing, routing, routing + kept_rows * static_cast<double>(2 * width) * extent.element}};

  // The backward pass sums the input's gradient in float32. Beside that it holds the sorted choices, their order and
  // their weights' gradients, and then one of three things: the tiles, what the shared expert needs, or the router's
  // scores with two gradients.
  const double sums = extent.tokens * static_cast<double>(hidden_size) * sizeof(float);
  const double always =
      sums + choices * (sizeof(int32_t) + sizeof(int64_t) + sizeof(float)) + (norm ? extent.gathered() : 0);
  const double scores = 3 * extent.tokens * static_cast<double>(count) * sizeof(float) +
                        (router.input_scale.empty() ? 1 : 3) * extent.gathered();
  const double tiles = tile_bytes(*this, extent);
  ByKeep sharing;
  if (shared) {
    const Cost mlp = shared->cost(extent);
    cost.kept += mlp.kept;
    sharing = mlp.scratch;
    // A gate's gradient needs the shared expert's result, and gives that a gradient of its own.
    if (shared_gate) {
      const double result = extent.gathered(), remade = result + mlp.kept.everything;
      cost.kept += {0, 0, result};
      sharing += {remade + result, remade + result, result};
    }
  }
  // The shared expert runs while the first tile travels: two of a row's twelve copies at each end.
  const double travelling = extent.expert_ranks > 1 ? tiles / 3 : 0;
  const auto peak = [&](Keep keep) { return always + std::max({tiles, travelling + sharing[keep], scores}); };
  cost.scratch = {peak(Keep::input), peak(Keep::attention), peak(Keep::everything)};

  // A row travels twice going forward, and three times going backward.
  const double sent = 5 * rows * static_cast<double>(hidden_size) * extent.element * sent_share(extent.expert_ranks);
  cost.sent = {sent, sent, sent};
  return cost;
}

void ExpertsSpec::limit(SplitLimits& limits) const {
  limits.experts = std::gcd(limits.experts, count);
  if (shared) shared->limit(limits);
}

std::string ExpertsSpec::settings() const {
  return str(" experts ", chosen, '/', count, ' ', width, ' ', static_cast<int>(activation), bias, norm.has_value(),
             shared_gate.has_value(), ' ', shared ? shared->output.inputs : 0, router.settings());
}

}  // namespace longhaul
