#pragma once

#include <vector>

#include "longhaul/nn/tower.hpp"
#include "longhaul/weights/source.hpp"

namespace longhaul::generate {

// What a model's tower has made of a prompt's pictures. The tower's weights are held only while it does.
class Sight {
 public:
  Sight(const ModelSpec& model, const weights::Source& weights, const kernels::Device& device, at::ScalarType type,
        const std::vector<int32_t>& prompt, const std::vector<Picture>& pictures, const PatchSource& patches);

  // For a shard of consecutive tokens of the prompt or the reply: gives it its axis_positions, and returns its
  // pictures'.
  nn::PictureTokens show(TokenShard& shard) const;

 private:
  const kernels::Device& device_;
  std::vector<int64_t> places_, axis_positions_;
  std::vector<at::Tensor> made_;
};

}  // namespace longhaul::generate
