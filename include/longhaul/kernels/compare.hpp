#pragma once

#include <optional>
#include <string>
#include <vector>

#include "longhaul/kernels/kernels.hpp"

namespace longhaul::kernels {

struct Comparison {
  std::string kernel;
  double error = 0;  // of the worst row of any output, relative to the reference's size; NaN fails
  double tolerance = 0;

  bool passed() const { return error <= tolerance; }
};

// The sizes of one round of comparisons.
struct ComparedSizes {
  int64_t tokens = 37, hidden = 136, intermediate = 72, vocabulary = 1003, heads = 4, kv_heads = 2, head_size = 16;
  int64_t longest_row = INT32_MAX;  // shortcuts for longer rows than will come need no check
  bool has_experts = true;          // or else grouped products need none
};

// Kernels with faster ways that they can do without: cuDNN's attention. They take one only at sizes that have passed.
class WithShortcuts {
 public:
  virtual ~WithShortcuts() = default;

  // Nothing if there is no shortcut for these sizes. One that fails is given up, with a warning.
  virtual std::optional<Comparison> check_shortcuts(at::ScalarType type, const ComparedSizes& sizes) const = 0;

  virtual int64_t shortcuts_taken() const = 0;  // so far
  virtual void allow_shortcuts(bool allowed) const = 0;
};

inline const WithShortcuts* shortcuts_of(const Kernels& kernels) {  // null if they have none
  return dynamic_cast<const WithShortcuts*>(&kernels);
}

// Runs every kernel and its reference on the same seeded inputs, on `place`.
std::vector<Comparison> compare_kernels(const Kernels& kernels, at::Device place, at::ScalarType type,
                                        const ComparedSizes& sizes);

// Attention alone, over one span of sizes.tokens and a short one: causal, unmasked, and with very negative scores.
Comparison compare_long_attention(const Kernels& kernels, at::Device place, at::ScalarType type,
                                  const ComparedSizes& sizes);

// Gated DeltaNet's kernels. Their reference runs on the CPU, since a GPU's delta rule is that very code.
std::vector<Comparison> compare_delta_net(const Kernels& kernels, at::Device place, at::ScalarType type,
                                          const DeltaHeads& heads, int64_t taps);

// Sizes that reach the vector bodies, the tails and the misaligned paths.
std::vector<ComparedSizes> awkward_sizes();

}  // namespace longhaul::kernels
