#pragma once

#include <cstdint>
#include <functional>

#include "longhaul/arch/params.hpp"
#include "longhaul/checkpoint/checkpoint.hpp"

namespace longhaul::weights {

// Where a run's values come from: a model, a checkpoint or a random generator.
struct Source {
  bool has_moments = false;
  std::function<void(const Part&, checkpoint::Slot, const Box&, float* out)> read;  // box.size() contiguous floats

  // Reads the weights of a part's whole box. The source must outlive the result.
  auto of_parts() const {
    return [this](const Part& part, float* out) { read(part, checkpoint::Slot::weight, part.box, out); };
  }
};

// Each value depends on the seed, its tensor's name and its position alone. With `everywhere`, norms and biases are
// drawn too, around their usual values.
Source random_source(int64_t seed, double deviation, bool everywhere = false);

// `checkpoint` must outlive the source.
Source checkpoint_source(const checkpoint::Checkpoint& checkpoint);

}  // namespace longhaul::weights
