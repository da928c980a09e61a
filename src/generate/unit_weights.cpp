#include "generate/unit_weights.hpp"

#include <ATen/ops/zeros.h>

#include <utility>

#include "longhaul/base/progress.hpp"
#include "longhaul/nn/read_params.hpp"

namespace longhaul::generate {

UnitWeights::UnitWeights(const StageParams& params, const weights::Source& source, const kernels::Device& device,
                         at::ScalarType type)
    : device_(device), first_(params.tower_units) {
  const auto all = [](const auto&) { return true; };
  log::Progress progress("loading the weights", "part", static_cast<int64_t>(params.units.size() - first_));
  for (size_t index = first_; index < params.units.size(); ++index) {
    const UnitSpec& unit = params.units[index];
    shards::PackedUnit packed(unit, all, at::device(device.place()).dtype(type));
    const at::Tensor host = at::zeros({packed.bytes()}, at::kByte);
    packed.read(source, host, all);
    units_.push_back({.plain = nn::read_params(unit, source.of_parts(), device.place(), type),
                      .packed = std::move(packed),
                      .bytes = host.to(device.place())});
    progress.add(1);
  }
}

nn::Params UnitWeights::of(size_t unit) const {
  const Unit& own = units_[unit - first_];
  nn::Params params = own.plain;
  own.packed.expand(device_.kernels(), own.bytes, params);
  return params;
}

}  // namespace longhaul::generate
