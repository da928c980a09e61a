#pragma once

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
};

// Kernels with faster ways that they can do without. They take one only after compare_kernels has had them check it.
class WithShortcuts {
 public:
  virtual ~WithShortcuts() = default;
  virtual void check_shortcuts(at::ScalarType type, const ComparedSizes& sizes) const = 0;
};

// Runs every kernel and its reference on the same seeded inputs, on `place`.
std::vector<Comparison> compare_kernels(const Kernels& kernels, at::Device place, at::ScalarType type,
                                        const ComparedSizes& sizes);

// Attention alone, causal and unmasked, over one span of sizes.tokens and a short one.
Comparison compare_long_attention(const Kernels& kernels, at::Device place, at::ScalarType type,
                                  const ComparedSizes& sizes);

// Sizes that reach the vector bodies, the tails and the misaligned paths.
std::vector<ComparedSizes> awkward_sizes();

}  // namespace longhaul::kernels
