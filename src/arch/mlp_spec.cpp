#include <algorithm>

#include "longhaul/arch/ops.hpp"
#include "longhaul/base/text.hpp"

namespace longhaul {
namespace {

std::string activation_setting(Activation activation) {
  return activation == Activation::silu ? "" : str(" activation ", static_cast<int>(activation));
}

}  // namespace

MlpSpec::Params MlpSpec::declare(UnitBuilder& unit) const {
  const OutputGroup channels{.size = output.inputs, .share = unit.own_share(output.inputs)};
  return {.inputs = unit.split_outputs(inputs, {channels, channels}),
          .output = unit.split_inputs(output, channels.share)};
}

// The backward pass holds the input's gradient and, for one tile, the activation and any recomputed gate and up.
Cost MlpSpec::cost(const Extent& extent) const {
  const double wide = extent.bytes(share_of(output.inputs, 0, extent.tensor_ranks).padded);
  const double tile = wide * std::min(1.0, extent.tile_tokens / extent.tokens), gradient = extent.gathered();
  return {.kept = {0, 0, 2 * wide}, .scratch = {gradient + 3 * tile, gradient + 3 * tile, gradient + tile}};
}

void MlpSpec::limit(SplitLimits& limits) const { limits.narrowest = std::min(limits.narrowest, output.inputs); }

std::string MlpSpec::settings() const { return activation_setting(activation); }

LayerInputGateSpec::Params LayerInputGateSpec::declare(UnitBuilder& unit) const {
  return {.gate = unit.whole(gate), .output = unit.whole(output)};
}

// It keeps nothing. The backward pass holds the gate, the layer's input, and their product.
Cost LayerInputGateSpec::cost(const Extent& extent) const {
  const double scratch = extent.hidden() + 3 * extent.bytes(gate.outputs) / extent.tensor_ranks;
  return {.scratch = {scratch, scratch, scratch}};
}

std::string LayerInputGateSpec::settings() const { return str(" gate ", gate.outputs, activation_setting(activation)); }

}  // namespace longhaul
