#include "longhaul/shards/packed_unit.hpp"

#include <ATen/ops/empty.h>
#include <ATen/ops/tensor.h>
#include <c10/util/accumulate.h>

#include <span>
#include <utility>

#include "longhaul/base/arithmetic.hpp"
#include "longhaul/kernels/packed.hpp"
#include "longhaul/weights/packing.hpp"

namespace longhaul::shards {

using at::Tensor;

PackedUnit::PackedUnit(const UnitSpec& spec, const std::function<bool(const ParamSpec&)>& holds,
                       const at::TensorOptions& options)
    : options_(options) {
  const auto element = static_cast<int64_t>(options.dtype().itemsize());
  const auto on_device = [&](const std::vector<float>& levels) { return at::tensor(levels).to(options.device()); };
  for (ParamId id = 0; id < spec.params.size(); ++id) {
    const ParamSpec& param = spec.params[id];
    if (!param.is_packed() || !holds(param)) continue;
    Held& held = params_.emplace_back(Held{.id = id, .shape = param.shape()});
    for (const Part& part : param.parts) {
      Placed placed{.part = part, .layout = {part, param.padded_columns, element}, .first_byte = bytes_};
      if (placed.layout.has_codes()) placed.levels = on_device(weights::levels_of(part.format.encoding));
      if (placed.layout.runs > 0) placed.scale_levels = on_device(weights::scale_levels_of(part.format.encoding));
      bytes_ += placed.layout.bytes;
      held.parts.push_back(std::move(placed));
    }
  }
}

uint64_t PackedUnit::read(const weights::Source& source, const Tensor& host,
                          const std::function<bool(const Part&)>& counts) const {
  uint64_t digest = 0;
  for (const Held& held : params_) {
    for (const Placed& placed : held.parts) {
      const std::span own(host.data_ptr<uint8_t>() + placed.first_byte, placed.layout.bytes);
      const uint64_t term = weights::pack(source, placed.part, placed.layout, own).sum;
      if (counts(placed.part)) digest += term;
    }
  }
  return digest;
}

void PackedUnit::Placed::expand(const kernels::Kernels& kernels, const Tensor& buffer, const Tensor& out) const {
  const auto section = [&](int64_t at, int64_t count, at::ScalarType type) {
    return buffer.narrow(0, first_byte + at, count * static_cast<int64_t>(c10::elementSize(type))).view(type);
  };
  if (!layout.has_codes()) {
    out.copy_(section(0, layout.values, part.format.is_plain() ? out.scalar_type() : at::kBFloat16));
    return;
  }
  const bool has_runs = layout.runs > 0;
  kernels.expand({.codes = section(0, divide_up(layout.values * layout.bits, 8), at::kByte),
                  .levels = levels,
                  .scales = section(layout.scales_at, layout.groups, has_runs ? at::kByte : at::kFloat),
                  .scale_levels = scale_levels,
                  .runs = has_runs ? section(layout.runs_at, 2 * layout.runs, at::kFloat).view({-1, 2}) : Tensor(),
                  .group_shift = layout.group_shift,
                  .run_shift = layout.run_shift},
                 out);
}

// In one block of memory, so that the hole that a layer leaves is whole for the next unit.
void PackedUnit::expand(const kernels::Kernels& kernels, const Tensor& buffer, nn::Params& params) const {
  constexpr int64_t kAlignment = 64;  // values, as in a FlatLayout
  int64_t size = 0;
  for (const Held& held : params_) size += round_up(c10::multiply_integers(held.shape), kAlignment);
  const Tensor values = at::empty({size}, options_);
  int64_t first = 0;
  for (const Held& held : params_) {
    params[held.id] = {.value = values.narrow(0, first, c10::multiply_integers(held.shape)).view(held.shape)};
    for (const Placed& placed : held.parts) {
      placed.expand(kernels, buffer, values.narrow(0, first, placed.layout.values));
      first += placed.layout.values;
    }
    first = round_up(first, kAlignment);
  }
}

}  // namespace longhaul::shards
