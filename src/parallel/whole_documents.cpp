#include "parallel/whole_documents.hpp"

#include <algorithm>
#include <numeric>

#include "longhaul/nn/context.hpp"

#include "parallel/row_trade.hpp"

namespace longhaul::parallel {

using at::Tensor;

WholeDocuments::WholeDocuments(comm::Group& ring, const kernels::Device& device, const std::vector<int32_t>& spans,
                               int64_t shortest_chunk)
    : ring_(ring) {
  const int ranks = ring.size(), own = ring.rank();
  std::vector<int64_t> firsts(spans.size());  // of each document within a half
  std::exclusive_scan(spans.begin(), spans.end(), firsts.begin(), int64_t{0});
  const int64_t half_size = firsts.back() + spans.back();
  std::vector<int64_t> scattered(2 * half_size), gathered;
  const auto keep = [&](int64_t first, int64_t count) {
    for (int64_t row = first; row < first + count; ++row) {
      scattered[row] = std::ssize(gathered);
      gathered.push_back(row);
    }
  };
  for (int half = 0; half < 2; ++half) {
    for (size_t document = 0; document < spans.size(); ++document) {
      if (spans[document] < shortest_chunk) continue;
      chunks_.push_back(spans[document]);
      keep(half * half_size + firsts[document], spans[document]);
    }
  }
  spans_ = chunks_;
  if (chunks_.size() == 2 * spans.size()) return;

  std::vector<std::vector<int64_t>> sent(ranks), placed(ranks);
  std::vector<int64_t> loads(ranks);
  for (size_t document = 0; document < spans.size(); ++document) {
    const int32_t span = spans[document];
    if (span >= shortest_chunk) continue;
    const auto owner = static_cast<int>(std::ranges::min_element(loads) - loads.begin());
    loads[owner] += span;
    if (owner == own) spans_.push_back(2 * ranks * span);
    for (int chunk = 0; chunk < 2 * ranks; ++chunk) {
      const int holder = std::min(chunk, 2 * ranks - 1 - chunk);
      const int64_t first = chunk / ranks * half_size + firsts[document];
      if (holder == own && owner == own) {
        keep(first, span);
      } else if (holder == own) {
        for (int64_t row = first; row < first + span; ++row) sent[owner].push_back(row);
      } else if (owner == own) {
        for (int64_t row = 0; row < span; ++row) placed[holder].push_back(std::ssize(gathered) + row);
        gathered.resize(gathered.size() + span);
      }
    }
  }
  scattered_.sources = nn::upload_indices(device, scattered);
  scattered_.traded = upload_lists(device, sent, scattered_.counts);
  gathered_.sources = nn::upload_indices(device, gathered);
  gathered_.traded = upload_lists(device, placed, gathered_.counts);
}

Tensor WholeDocuments::move(const Tensor& rows, const Order& from, const Order& to) const {
  if (!to.sources.defined()) return rows;
  Tensor arrived = trade_rows(ring_, rows.index_select(0, from.traded), from.counts, to.counts);
  // A rank that was given no document has no rows of its own.
  const Tensor moved = rows.size(0) > 0 ? rows.index_select(0, to.sources) : arrived.new_empty(arrived.sizes());
  return moved.index_copy_(0, to.traded, arrived);
}

}  // namespace longhaul::parallel
