#include "longhaul/plan/packing.hpp"

#include <algorithm>
#include <numeric>
#include <set>
#include <utility>

#include "longhaul/base/error.hpp"

namespace longhaul {
namespace {

constexpr int64_t kRowsPerExtraRow = 50;

std::vector<int64_t> longest_first(std::span<const int64_t> lengths) {
  std::vector<int64_t> order(lengths.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](int64_t a, int64_t b) { return lengths[a] > lengths[b]; });
  return order;
}

// For each sample, the bin that it goes into.
std::vector<int64_t> best_fit_bins(std::span<const int64_t> lengths, int64_t capacity) {
  std::vector<int64_t> bin_of(lengths.size());
  std::set<std::pair<int64_t, int64_t>> open;  // room left, bin
  int64_t bins = 0;
  for (const int64_t sample : longest_first(lengths)) {
    const int64_t length = lengths[sample];
    const auto fullest = open.lower_bound({length, 0});
    const auto [room, bin] = fullest == open.end() ? std::pair{capacity, bins++} : open.extract(fullest).value();
    bin_of[sample] = bin;
    if (room > length) open.emplace(room - length, bin);
  }
  return bin_of;
}

// The same, with `bins` open from the start. Lengths only fall, so a bin that has room keeps it until it is chosen.
std::vector<int64_t> even_bins(std::span<const int64_t> lengths, std::span<const int64_t> patches, int64_t capacity,
                               int64_t bins) {
  std::vector<int64_t> bin_of(lengths.size()), rooms(lengths.size(), capacity), loads(lengths.size());
  using Bins = std::set<std::pair<int64_t, int64_t>>;
  Bins too_full, by_room, by_load;  // by room too; the last two hold the bins that have room for the present length
  for (int64_t bin = 0; bin < bins; ++bin) too_full.emplace(capacity, bin);
  for (const int64_t sample : longest_first(lengths)) {
    while (!too_full.empty() && too_full.rbegin()->first >= std::min(lengths[sample], capacity)) {
      const int64_t bin = by_room.insert(too_full.extract(std::prev(too_full.end()))).position->second;
      by_load.emplace(loads[bin], bin);
    }
    const Bins& choices = patches[sample] > 0 ? by_load : by_room;
    const int64_t bin = bin_of[sample] = choices.empty() ? bins++ : choices.begin()->second;
    by_room.erase({rooms[bin], bin});
    by_load.erase({loads[bin], bin});
    loads[bin] += patches[sample];
    too_full.emplace(rooms[bin] -= lengths[sample], bin);
  }
  return bin_of;
}

// A counting sort, with the bins renumbered as they first appear.
Packing rows_of_bins(std::span<const int64_t> lengths, const std::vector<int64_t>& bin_of) {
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
  return rows_of_bins(lengths, best_fit_bins(lengths, capacity));
}

Packing pack_with_pictures(std::span<const int64_t> lengths, std::span<const int64_t> patches, int64_t capacity) {
  Packing tightest = pack_best_fit(lengths, capacity);
  if (std::ranges::count(patches, 0) == std::ssize(patches)) return tightest;
  Packing even = rows_of_bins(lengths, even_bins(lengths, patches, capacity, tightest.rows()));
  return even.rows() <= tightest.rows() + tightest.rows() / kRowsPerExtraRow ? std::move(even) : std::move(tightest);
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
