#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

#include "longhaul/plan/row.hpp"

namespace longhaul::data {

// One record as tokens. Labels are unshifted.
struct Sample {
  std::vector<int32_t> tokens, labels;
  std::vector<float> weights;  // one a token, or empty where all are 1
  std::vector<Picture> pictures;

  // A pair's two sequences lie end to end, and the second begins at `second`.
  std::optional<Pair> pair;
  int64_t second = 0;

  int64_t size() const { return std::ssize(tokens); }
  int64_t longest_sequence() const { return std::max(second, size() - second); }
  int64_t targets() const { return size() - std::count(labels.begin(), labels.end(), kNoLabel); }

  // The tokens [begin, end) as a document of their own, whose first token is no target.
  Sample slice(int64_t begin, int64_t end) const {
    Sample part{{tokens.begin() + begin, tokens.begin() + end}, {labels.begin() + begin, labels.begin() + end}};
    if (!weights.empty()) part.weights.assign(weights.begin() + begin, weights.begin() + end);
    part.pictures = pictures_within(pictures, begin, end);
    part.labels.at(0) = kNoLabel;
    return part;
  }

  // The sample itself, or the sequences of its pair.
  std::vector<Sample> sequences() const {
    if (!pair || second == size()) return {slice(0, size())};
    return {slice(0, second), slice(second, size())};
  }

  bool operator==(const Sample&) const = default;
};

// For each sample, the work of the tower.
inline std::vector<int64_t> patches_of(const std::vector<Sample>& samples) {
  std::vector<int64_t> patches(samples.size());
  for (size_t at = 0; at < samples.size(); ++at) {
    for (const Picture& picture : samples[at].pictures) patches[at] += picture.patches();
  }
  return patches;
}

}  // namespace longhaul::data
