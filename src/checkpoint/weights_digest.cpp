#include "longhaul/checkpoint/weights_digest.hpp"

#include <bit>
#include <iomanip>

#include "longhaul/base/hash.hpp"
#include "longhaul/base/random.hpp"
#include "longhaul/base/text.hpp"

namespace longhaul::checkpoint {

void WeightsDigest::add(const TensorInfo& tensor, const Box& box, const float* values) {
  const uint64_t key = hash64(tensor.name);
  for (int64_t row = box.row; row < box.row + box.rows; ++row) {
    const uint64_t row_key = random_bits(key, row);
    for (int64_t column = box.column; column < box.column + box.columns; ++column) {
      sum += scramble(row_key + (static_cast<uint64_t>(column) << 32U) + std::bit_cast<uint32_t>(*values++));
    }
  }
}

WeightsDigest WeightsDigest::over(const cluster::Communicator& ranks) const {
  WeightsDigest total;
  for (const std::string& term : ranks.all_gather("summing the frozen weights' digest", hex())) {
    total.sum += std::stoull(term, nullptr, 16);
  }
  return total;
}

std::string WeightsDigest::hex() const { return str(std::hex, std::setfill('0'), std::setw(16), sum); }

}  // namespace longhaul::checkpoint
