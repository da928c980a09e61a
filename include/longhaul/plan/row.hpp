#pragma once

#include <cstdint>
#include <vector>

#include "longhaul/plan/picture.hpp"

namespace longhaul {

constexpr int32_t kNoLabel = -100;

// Two neighbouring documents that make one sample of a preference objective. The first has the chosen answer and the
// second the rejected. For KTO the first is the example, and the second its prompt with another example's answer.
// Each is a whole sequence with at least one target.
struct Pair {
  int32_t shared = 0;     // leading tokens and pictures that are the same in both, and predict no target of the second
  int32_t desirable = 1;  // 0 for an example of KTO whose label is false

  bool operator==(const Pair&) const = default;
};

// One or more documents, end to end. Labels are unshifted, and each document's first is kNoLabel.
struct Row {
  std::vector<int32_t> tokens, labels;
  std::vector<float> weights;  // one a token, or empty where all are 1
  std::vector<int32_t> document_lengths;
  std::vector<Pair> pairs;  // none, or pair i is the documents 2i and 2i + 1
  std::vector<Picture> pictures;

  bool operator==(const Row&) const = default;
};

// What is known of a row without reading it.
struct RowSize {
  int64_t tokens = 0;
  int64_t targets = 0;          // labels other than kNoLabel
  int64_t squared_lengths = 0;  // summed over its documents: the cost of attention

  int64_t pairs = 0;
  int64_t chosen_targets = 0;                      // of the pairs' first documents
  int64_t second_tokens = 0, squared_seconds = 0;  // of their second documents
  int64_t shared_tokens = 0, squared_shared = 0;  // sums of Pair::shared and its square; the sizes above count it twice

  int64_t patches = 0, squared_patches = 0;  // summed over its pictures

  bool operator==(const RowSize&) const = default;
};

RowSize size_of(const Row& row);

}  // namespace longhaul
