#include <ATen/ops/tensor.h>

#include <algorithm>
#include <bit>
#include <utility>

#include "longhaul/base/delta_tiling.hpp"
#include "longhaul/kernels/delta_net.hpp"

namespace longhaul::kernels {
namespace {

using Indices = std::vector<int64_t>;

// Lists of indices that go to the device in one piece.
class Parcel {
 public:
  void add(const Indices& list, Tensor& place) {
    all_.insert(all_.end(), list.begin(), list.end());
    sizes_.push_back(std::ssize(list));
    places_.push_back(&place);
  }

  void deliver(const std::function<Tensor(const Tensor&)>& upload) const {
    const std::vector<Tensor> lists = upload(at::tensor(all_, at::kLong)).split_with_sizes(sizes_);
    for (size_t index = 0; index < lists.size(); ++index) *places_[index] = lists[index];
  }

 private:
  Indices all_, sizes_;
  std::vector<Tensor*> places_;
};

// `states` has, for each span, the rows of its states in the order of the scan. A chunk's map has the same row as the
// state that enters it.
void plan_scan(const std::vector<Indices>& states, ChunkScan& scan, Parcel& parcel) {
  Indices starts;
  std::vector<Indices> maps;
  size_t levels = 0;
  for (const Indices& rows : states) {
    starts.push_back(rows.front());
    levels = std::max<size_t>(levels, std::bit_width(maps.emplace_back(rows.begin(), rows.end() - 1).size()));
  }
  parcel.add(starts, scan.starts);
  scan.levels.resize(levels);
  for (size_t level = 0; level < levels; ++level) {
    Indices earlier, later, from, to;
    const auto add_earlier = [&](size_t span, size_t map) {
      earlier.push_back(maps[span][map]);
      from.push_back(states[span][map << level]);
      to.push_back(states[span][(map + 1) << level]);
    };
    std::vector<Indices> pairs(maps.size());
    for (size_t span = 0; span < maps.size(); ++span) {
      for (size_t map = 0; map + 1 < maps[span].size(); map += 2) {
        pairs[span].push_back(std::ssize(later));
        add_earlier(span, map);
        later.push_back(maps[span][map + 1]);
      }
    }
    for (size_t span = 0; span < maps.size(); ++span) {
      if (maps[span].size() % 2 == 1) add_earlier(span, maps[span].size() - 1);
    }
    maps = std::move(pairs);
    parcel.add(earlier, scan.levels[level].earlier);
    parcel.add(later, scan.levels[level].later);
    parcel.add(from, scan.levels[level].from);
    parcel.add(to, scan.levels[level].to);
  }
}

void plan_batch(const std::vector<int32_t>& lengths, ChunkBatch& batch, Parcel& parcel) {
  Indices slots;
  std::vector<Indices> states;
  int64_t chunk = 0;
  for (int64_t span = batch.first_span; span < batch.end_span; ++span) {
    for (int64_t token = 0; token < lengths[span]; ++token) slots.push_back(chunk * kDeltaChunk + token);
    Indices& rows = states.emplace_back(divide_up(lengths[span], kDeltaChunk));
    for (int64_t& row : rows) row = chunk++;
    rows.push_back(batch.chunks + span - batch.first_span);
  }
  parcel.add(slots, batch.slots);
  plan_scan(states, batch.forward, parcel);
  for (Indices& rows : states) std::reverse(rows.begin(), rows.end() - 1);
  plan_scan(states, batch.backward, parcel);
}

}  // namespace

DeltaSpans::DeltaSpans(const std::vector<int32_t>& lengths, const Device& device)
    : DeltaSpans(lengths, [&](const Tensor& host) { return device.upload(host); }) {}

DeltaSpans::DeltaSpans(const std::vector<int32_t>& lengths, const std::function<Tensor(const Tensor&)>& upload) {
  Indices token_spans;
  for (const int32_t length : lengths) {
    token_spans.insert(token_spans.end(), length, count());
    offsets.push_back(tokens() + length);
  }
  constexpr int64_t kFewChunks = 32;  // too few to be worth dividing
  const int64_t most_chunks = std::max(kFewChunks, kMostPadded * divide_up(tokens(), kDeltaChunk));
  for (int64_t span = 0; span < count(); ++span) {
    const int64_t chunks = divide_up(lengths[span], kDeltaChunk);
    if (batches.empty() || batches.back().chunks + chunks > most_chunks) batches.push_back({.first_span = span});
    batches.back().end_span = span + 1;
    batches.back().chunks += chunks;
  }
  Parcel parcel;
  parcel.add(offsets, device_offsets);
  parcel.add(token_spans, span_of);
  for (ChunkBatch& batch : batches) plan_batch(lengths, batch, parcel);
  parcel.deliver(upload);
}

}  // namespace longhaul::kernels
