#include "longhaul/arch/params.hpp"

#include <algorithm>
#include <cmath>

#include "longhaul/base/arithmetic.hpp"

namespace longhaul {

Share share_of(int64_t total, int rank, int ranks) {
  const int64_t first = total * rank / ranks;
  return {first, total * (rank + 1) / ranks - first, divide_up(total, ranks)};
}

Share kv_share_of(int64_t kv_heads, int rank, int ranks) {
  return kv_heads >= ranks ? share_of(kv_heads, rank, ranks) : Share{kv_heads * rank / ranks, 1, 1};
}

bool ParamSpec::is_packed() const { return !std::ranges::all_of(parts, &WeightFormat::is_plain, &Part::format); }

int64_t ParamSpec::padded_rows() const {
  int64_t rows = 0;
  for (const Part& part : parts) rows += part.padded_rows;
  return rows;
}

int64_t ParamSpec::active_size() const { return std::llround(static_cast<double>(size()) * active_share); }

std::vector<int64_t> ParamSpec::shape() const {
  return is_vector() ? std::vector{padded_rows()} : std::vector{padded_rows(), padded_columns};
}

}  // namespace longhaul
