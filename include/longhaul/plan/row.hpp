#pragma once

#include <cstdint>
#include <vector>

namespace longhaul {

constexpr int32_t kNoLabel = -100;

// One or more documents, end to end. Labels are unshifted, and each document's first is kNoLabel.
struct Row {
  std::vector<int32_t> tokens, labels;
  std::vector<float> weights;  // one a token, or empty where all are 1
  std::vector<int32_t> document_lengths;

  bool operator==(const Row&) const = default;
};

// What is known of a row without reading it.
struct RowSize {
  int64_t tokens = 0;
  int64_t targets = 0;          // labels other than kNoLabel
  int64_t squared_lengths = 0;  // summed over its documents: the cost of attention
};

RowSize size_of(const Row& row);

}  // namespace longhaul
