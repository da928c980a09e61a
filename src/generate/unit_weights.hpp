#pragma once

#include <vector>

#include "longhaul/arch/stage_params.hpp"
#include "longhaul/kernels/device.hpp"
#include "longhaul/shards/packed_unit.hpp"

namespace longhaul::generate {

// The language model's weights on one device, which must outlive them.
class UnitWeights {
 public:
  UnitWeights(const StageParams& params, const weights::Source& source, const kernels::Device& device,
              at::ScalarType type);

  // Packed ones are expanded, for as long as the result is held.
  nn::Params of(size_t unit) const;

 private:
  struct Unit {
    nn::Params plain;
    shards::PackedUnit packed;
    at::Tensor bytes;
  };

  const kernels::Device& device_;
  size_t first_;
  std::vector<Unit> units_;
};

}  // namespace longhaul::generate
