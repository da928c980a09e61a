#pragma once

#include <memory>
#include <vector>

#include "longhaul/nn/tower.hpp"
#include "longhaul/weights/source.hpp"

namespace longhaul::generate {

// A model's whole tower on one device. The spec must outlive it.
struct LoadedTower {
  LoadedTower(const TowerSpec& tower, const weights::Source& weights, const kernels::Device& device,
              at::ScalarType compute_type);

  const TowerSpec& spec;
  at::ScalarType type;
  TowerParams declared;
  std::vector<std::unique_ptr<nn::TowerStep>> steps;
  std::vector<nn::Params> params;  // one a step
};

// What a tower has made of a prompt's pictures.
class Sight {
 public:
  Sight(const LoadedTower& tower, const kernels::Device& device, const std::vector<int32_t>& prompt,
        const std::vector<Picture>& pictures, const PatchSource& patches);

  // M-RoPE's time, row or column of a token of the prompt or the reply.
  int64_t axis_position(int64_t position, int64_t axis) const;

  // The pictures' tokens among some of the text's, which stand in a pass from `first_place` on.
  nn::PictureTokens tokens_within(nn::TokenTile tile, int64_t first_place) const;

 private:
  const kernels::Device& device_;
  std::vector<int64_t> places_, axis_positions_;
  std::vector<at::Tensor> made_;
};

}  // namespace longhaul::generate
