#pragma once

#include <cstdint>
#include <functional>

#include "longhaul/arch/params.hpp"
#include "longhaul/checkpoint/checkpoint.hpp"

namespace longhaul::weights {

struct CodedBox;  // see weights/packing.hpp

// Reads boxes of one quantized matrix, and holds what it takes to do so. Threads may share it.
using ReadCoded = std::function<CodedBox(const Box&)>;

// Where a run's values come from: a model, a checkpoint or a random generator.
struct Source {
  bool has_moments = false;
  std::function<void(const Part&, checkpoint::Slot, const Box&, float* out)> read;  // box.size() contiguous floats

  // For a part whose format has codes: opens the matrix that has this row. The codes stand for what `read` gives.
  std::function<ReadCoded(const Part&, int64_t row)> open_coded;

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
