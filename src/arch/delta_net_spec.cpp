#include <algorithm>

#include "longhaul/arch/ops.hpp"
#include "longhaul/base/text.hpp"

namespace longhaul {

DeltaNetSpec::Params DeltaNetSpec::declare(UnitBuilder& unit) const {
  const OutputGroup keys = unit.own_heads(key_heads, key_size), values = unit.own_heads(value_heads, value_size);
  const OutputGroup gates = unit.own_heads(value_heads, 1);
  return {.inputs = unit.split_outputs(inputs, {keys, keys, values, values, gates, gates}),
          .output = unit.split_inputs(output, values.share),
          .convolution = unit.convolution(convolution, {keys, keys, values}),
          .log_rate = unit.rates(log_rate, value_heads, Init::decay_rate),
          .step_bias = unit.rates(step_bias, value_heads, Init::time_step),
          .norm = unit.norm(norm),
          .key_heads = keys.share.count / key_size,
          .value_heads = gates.share.count};
}

Cost DeltaNetSpec::cost(const Extent& extent) const {
  const double all = extent.bytes(static_cast<double>(convolution.channels + 2 * output.inputs)) / extent.tensor_ranks;
  return {.kept = {0, 0, all}, .recomputed = {all, all, 0}, .scratch = {all, all, all}};
}

// A token reads the state twice and writes it once, and the backward pass takes twice that.
double DeltaNetSpec::mixing_flops(double tokens, double /*squared_lengths*/) const {
  return 18 * tokens * static_cast<double>(value_heads * key_size * value_size);
}

void DeltaNetSpec::limit(SplitLimits& limits) const {
  const SplitLimits::Heads kind{.heads = value_heads, .kv_heads = key_heads, .head_size = key_size};
  if (std::ranges::count(limits.recurrent, kind) == 0) limits.recurrent.push_back(kind);
}

std::string DeltaNetSpec::settings() const {
  return str(" delta ", key_heads, ' ', key_size, ' ', value_heads, ' ', value_size, ' ', convolution.taps);
}

}  // namespace longhaul
