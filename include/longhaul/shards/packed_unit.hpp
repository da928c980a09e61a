#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "longhaul/arch/packed_layout.hpp"
#include "longhaul/kernels/kernels.hpp"
#include "longhaul/nn/param.hpp"
#include "longhaul/weights/source.hpp"

namespace longhaul::shards {

// Where some packed parameters of a unit lie in one buffer of bytes, part after part. They are expanded for each use,
// so no op sees a format.
class PackedUnit {
 public:
  // `options` give the device and the compute type. It holds those packed parameters that `holds` wants.
  PackedUnit(const UnitSpec& spec, const std::function<bool(const ParamSpec&)>& holds,
             const at::TensorOptions& options);

  int64_t bytes() const { return bytes_; }

  // Fills `host`, which holds zeros. Returns the term of checkpoint::WeightsDigest of the parts that `counts`.
  uint64_t read(const weights::Source& source, const at::Tensor& host,
                const std::function<bool(const Part&)>& counts) const;

  // Sets the parameters that it holds to new tensors. `buffer` is on the device.
  void expand(const kernels::Kernels& kernels, const at::Tensor& buffer, nn::Params& params) const;

 private:
  struct Placed {
    Part part;
    PackedLayout layout;
    int64_t first_byte = 0;
    at::Tensor levels, scale_levels;  // on the device, where the layout has such codes

    void expand(const kernels::Kernels& kernels, const at::Tensor& buffer, const at::Tensor& out) const;
  };

  struct Held {
    ParamId id = 0;
    std::vector<int64_t> shape;
    std::vector<Placed> parts;
  };

  at::TensorOptions options_;
  std::vector<Held> params_;
  int64_t bytes_ = 0;
};

}  // namespace longhaul::shards
