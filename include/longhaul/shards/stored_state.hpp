#pragma once

#include <array>
#include <vector>

#include "longhaul/checkpoint/saver.hpp"
#include "longhaul/shards/adamw.hpp"
#include "longhaul/weights/source.hpp"

namespace longhaul::shards {

// Reads just what this rank updates. It does not communicate: call publish_all afterwards.
void load_state(const weights::Source& source, const ParamStore& store, const AdamW& optimizer);

// The same for the frozen weights. Returns this rank's term of their checkpoint::WeightsDigest.
uint64_t load_frozen(const weights::Source& source, ParamStore& store);

// The same for Bank::keep_starting_weights. Call publish_starting afterwards.
uint64_t load_starting(const weights::Source& source, ParamStore& store);

// This rank's share of a checkpoint, in the coordinates of the whole model.
class SavedShare {
 public:
  SavedShare(const ParamStore& store, const AdamW& optimizer, const kernels::Device& device)
      : store_(store), optimizer_(optimizer), device_(device) {}

  int64_t bytes(bool with_moments) const;

  // The regions read the live state, or with `copy`, a copy in host memory that the next such call overwrites.
  // The device must have been waited for before this call, and with `copy` again before the regions are read.
  std::vector<checkpoint::Region> regions(bool with_moments, bool copy);

 private:
  const ParamStore& store_;
  const AdamW& optimizer_;
  const kernels::Device& device_;
  std::vector<std::array<Tensor, 3>> copies_;  // by bank; kept, since pinning memory is slow
};

}  // namespace longhaul::shards
