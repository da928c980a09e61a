#include "plan/row_model.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "longhaul/base/arithmetic.hpp"
#include "longhaul/base/random.hpp"

namespace longhaul {
namespace {

// Dealing is tried on so many ranks, rows a rank and rows in all. More would hardly change the busiest rank's share.
constexpr int64_t kMostTriedRanks = 32, kMostTriedRows = 16, kRowsInAllTries = 512;

// Exact where they are equally long, and else too few.
double documents_in(const RowSize& row) {
  const auto tokens = static_cast<double>(row.tokens);
  return std::max(1.0, tokens * tokens / static_cast<double>(std::max<int64_t>(1, row.squared_lengths)));
}

// Each document is padded to a multiple of twice the ring, which adds half of that on average.
double padded_tokens(double tokens, double documents, int ring_ranks) {
  if (ring_ranks == 1) return tokens;
  return std::max(tokens + documents * (ring_ranks - 0.5), documents * 2 * ring_ranks);
}

}  // namespace

RowModel::RowModel(const Workload& work) : work_(work) {
  const std::vector<RowSize>& sample = work.rows.sample;
  const auto count = static_cast<double>(sample.size());
  const auto mean = [&](int64_t RowSize::* field) {
    double sum = 0;
    for (const RowSize& row : sample) sum += static_cast<double>(row.*field);
    return std::max<int64_t>(1, std::llround(sum / count));
  };
  usual_ = {.tokens = mean(&RowSize::tokens),
            .targets = mean(&RowSize::targets),
            .squared_lengths = mean(&RowSize::squared_lengths)};
  if (work.rows.most_patches > 0) {
    usual_.patches = mean(&RowSize::patches);
    usual_.squared_patches = mean(&RowSize::squared_patches);
  }
  for (const int64_t row : random_permutation(0, std::ssize(sample))) {
    costs_.push_back(model_flops(work.model, sample[row]));
    documents_ += documents_in(sample[row]) / count;
  }
  const double mean_cost = std::accumulate(costs_.begin(), costs_.end(), 0.0) / count;
  for (double& cost : costs_) cost /= mean_cost;
}

DealtRows RowModel::deal(int64_t rows, int data_ranks) const {
  const int64_t own_rows = divide_up(rows, data_ranks);
  DealtRows result{.mean = static_cast<double>(rows) / data_ranks,
                   .count = static_cast<double>(own_rows),
                   .leaves_a_rank_out = rows < data_ranks};
  // Whole rounds of rows beyond the tried ones spread evenly.
  const int64_t even_rounds = std::max<int64_t>(0, own_rows - kMostTriedRows);
  const int64_t ranks = std::min<int64_t>(data_ranks, kMostTriedRanks);
  const int64_t tried = divide_up((rows - even_rounds * data_ranks) * ranks, data_ranks);
  const int64_t tries = divide_up(std::min(kRowsInAllTries, std::ssize(costs_)), tried);
  std::vector<double> costs(tried);
  for (int64_t attempt = 0; attempt < tries; ++attempt) {
    for (int64_t row = 0; row < tried; ++row) costs[row] = costs_[(attempt * tried + row) % costs_.size()];
    double busiest = 0;
    for (const std::vector<int64_t>& own : deal_rows(costs, static_cast<int>(ranks))) {
      double load = 0;
      for (const int64_t row : own) load += costs[row];
      busiest = std::max(busiest, load);
    }
    const double even = std::accumulate(costs.begin(), costs.end(), 0.0) / static_cast<double>(tried);
    result.busiest += (busiest + static_cast<double>(even_rounds) * even) / static_cast<double>(tries);
    result.costliest += std::ranges::max(costs) / static_cast<double>(tries);
  }
  result.busiest = std::max(result.busiest, result.mean);
  return result;
}

const DealtRows& RowModel::dealt(int data_ranks) {
  if (const auto found = dealt_.find(data_ranks); found != dealt_.end()) return found->second;
  const int64_t epoch = work_.rows.count > 0 ? work_.rows.count : work_.global_batch;
  const int64_t batch = std::min(work_.global_batch, epoch);
  DealtRows rows = deal(batch, data_ranks);
  if (epoch % batch > 0) {  // an epoch's last step is short
    const DealtRows last = deal(epoch % batch, data_ranks);
    const auto steps = static_cast<double>(divide_up(epoch, batch));
    for (double DealtRows::* field : {&DealtRows::mean, &DealtRows::busiest, &DealtRows::costliest}) {
      rows.*field += (last.*field - rows.*field) / steps;
    }
  }
  return dealt_[data_ranks] = rows;
}

const RowModel::Padded& RowModel::padded(int ring_ranks) {
  const auto [entry, is_new] = padded_.try_emplace(ring_ranks);
  Padded& result = entry->second;
  if (!is_new) return result;
  double before = 0, after = 0;
  for (const RowSize& row : work_.rows.sample) {
    const double tokens = padded_tokens(static_cast<double>(row.tokens), documents_in(row), ring_ranks);
    before += static_cast<double>(row.tokens);
    after += tokens;
    result.longest = std::max(result.longest, tokens);
  }
  result.growth = after / before;
  return result;
}

double RowModel::padding(int ring_ranks) { return padded(ring_ranks).growth; }

int64_t RowModel::most_tokens(const Mesh& mesh, const BatchSize& batch, int64_t longest) {
  const int ring = mesh.size(Axis::ring), ulysses = mesh.size(Axis::ulysses);
  const Padded& rows = padded(ring);
  const double one_row = std::max(rows.longest, padded_tokens(static_cast<double>(longest), 1, ring));
  const double tokens = batch.joined ? std::max(one_row, static_cast<double>(batch.joined->tokens) * rows.growth)
                                     : one_row * static_cast<double>(batch.micro);
  return round_up(std::llround(std::ceil(tokens / ring)), ulysses * mesh.size(Axis::tensor)) / ulysses;
}

}  // namespace longhaul
