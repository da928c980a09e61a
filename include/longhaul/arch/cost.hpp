#pragma once

#include <array>
#include <cstdint>
#include <vector>

// What an op declares to the planner.
namespace longhaul {

// What a layer keeps from its forward pass. The backward pass recomputes the rest, to the same bits.
enum class Keep { input, attention, everything };

// Bytes at each level of Keep.
struct ByKeep {
  double input = 0, attention = 0, everything = 0;

  double operator[](Keep keep) const { return std::array{input, attention, everything}[static_cast<size_t>(keep)]; }
  ByKeep& operator+=(const ByKeep& more) {
    return *this = {input + more.input, attention + more.attention, everything + more.everything};
  }
};

// A micro-batch on one rank.
struct Extent {
  double tokens = 0;       // of a sequence rank
  double tile_tokens = 0;  // the most that an MLP takes at once
  double element = 0;      // bytes of a value
  int64_t hidden_size = 0;
  int tensor_ranks = 1, ulysses_ranks = 1, ring_ranks = 1, expert_ranks = 1;
  bool on_gpu = false;

  double bytes(double width) const { return tokens * width * element; }
  double gathered() const { return bytes(static_cast<double>(hidden_size)); }  // hidden states of all its tokens
  double hidden() const { return gathered() / tensor_ranks; }                  // of a tensor rank's slice
};

// Of a buffer that all ranks of a group gather, reduce or exchange, each sends all but its own part.
inline double sent_share(int ranks) { return 1 - 1.0 / ranks; }

// Of an op or a block, for one micro-batch.
struct Cost {
  ByKeep kept;         // from the forward pass to the backward pass
  ByKeep recomputed;   // made again, and held while the block's backward pass runs
  ByKeep scratch;      // at the peak of the backward pass, besides
  ByKeep sent;         // in both passes, and in recomputing
  double carried = 0;  // handed to later layers, with its gradient; never offloaded
};

// What a layout's sizes must fit.
struct SplitLimits {
  struct Heads {
    int64_t heads = 0, kv_heads = 0, head_size = 0;

    bool operator==(const Heads&) const = default;
  };

  std::vector<Heads> attention;   // each kind once
  std::vector<Heads> recurrent;   // value heads and key heads, which limit the tensor split alone
  int64_t narrowest = INT32_MAX;  // of the other dimensions that the tensor ranks split
  int64_t experts = 0;            // the greatest common divisor of the layers' counts; 0 in a dense model
};

}  // namespace longhaul
