#include "longhaul/plan/packing.hpp"

#include <algorithm>
#include <numeric>
#include <set>
#include <utility>

#include "longhaul/base/error.hpp"

namespace longhaul {
namespace {

// For each sample, the bin that it goes into.
std::vector<int64_t> best_fit_bins(std::span<const int64_t> lengths, int64_t capacity) {
  std::vector<int64_t> longest_first(lengths.size());
  std::iota(longest_first.begin(), longest_first.end(), 0);
  std::stable_sort(longest_first.begin(), longest_first.end(),
                   [&](int64_t a, int64_t b) { return lengths[a] > lengths[b]; });

  std::vector<int64_t> bin_of(lengths.size());
  std::set<std::pair<int64_t, int64_t>> open;  // room left, bin
  int64_t bins = 0;
  for (const int64_t sample : longest_first) {
    const int64_t length = lengths[sample];
    const auto fullest = open.lower_bound({length, 0});
    const auto [room, bin] = fullest == open.end() ? std::pair{capacity, bins++} : open.extract(fullest).value();
    bin_of[sample] = bin;
    if (room > length) open.emplace(room - length, bin);
  }
  return bin_of;
}

}  // namespace

Packing pack_singly(std::span<const int64_t> lengths) {
  Packing packing;
  for (int64_t sample = 0; sample < std::ssize(lengths); ++sample) {
    packing.pieces.push_back({sample, 0, lengths[sample]});
    packing.row_starts.push_back(sample + 1);
  }
  return packing;
}

Packing pack_best_fit(std::span<const int64_t> lengths, int64_t capacity) {
  const std::vector<int64_t> bin_of = best_fit_bins(lengths, capacity);

  // A counting sort, with the bins renumbered as they first appear.
  Packing packing;
  std::vector<int64_t> row_of_bin(lengths.size(), -1);
  for (const int64_t bin : bin_of) {
    if (row_of_bin[bin] < 0) {
      row_of_bin[bin] = packing.rows();
      packing.row_starts.push_back(0);
    }
    ++packing.row_starts[row_of_bin[bin] + 1];
  }
  std::partial_sum(packing.row_starts.begin(), packing.row_starts.end(), packing.row_starts.begin());
  std::vector<int64_t> next_slot = packing.row_starts;
  packing.pieces.resize(lengths.size());
  for (int64_t sample = 0; sample < std::ssize(lengths); ++sample) {
    packing.pieces[next_slot[row_of_bin[bin_of[sample]]]++] = {sample, 0, lengths[sample]};
  }
  return packing;
}

Packing pack_concatenated(std::span<const int64_t> lengths, int64_t capacity) {
  if (capacity < 2) fail("rows of ", capacity, " tokens have no room for a target");
  Packing packing;
  int64_t room = capacity;
  const auto close_row = [&] {
    packing.row_starts.push_back(std::ssize(packing.pieces));
    room = capacity;
  };
  for (int64_t sample = 0; sample < std::ssize(lengths); ++sample) {
    for (int64_t begin = 0, end = 0; end < lengths[sample]; begin = end - 1) {
      end = std::min(lengths[sample], begin + room);
      packing.pieces.push_back({sample, begin, end - begin});
      room -= end - begin;
      if (room < 2) close_row();  // a piece of one token would train nothing
    }
  }
  if (room < capacity) close_row();
  return packing;
}

}  // namespace longhaul
