#include "longhaul/weights/source.hpp"

#include <cmath>

#include "longhaul/base/hash.hpp"
#include "longhaul/base/random.hpp"

#include "weights/by_rows.hpp"

namespace longhaul::weights {
namespace {

// Those of Mamba 2. A state then lasts from about one token to a thousand.
constexpr double kSlowestRate = 1, kFastestRate = 16, kShortestStep = 0.001, kLongestStep = 0.1;

// Fills a box of a tensor with value(its place in the whole tensor), on all threads.
template <class Value>
void fill(const TensorInfo& tensor, const Box& box, float* out, const Value& value) {
  const int64_t width = tensor.whole().columns;
  by_rows(box, 1, [&](const Box& piece) {
    float* next = out + (piece.row - box.row) * box.columns;
    for (int64_t row = piece.row; row < piece.row + piece.rows; ++row) {
      for (int64_t column = box.column; column < box.column + box.columns; ++column) {
        *next++ = static_cast<float>(value(row * width + column));
      }
    }
  });
}

}  // namespace

Source random_source(int64_t seed, double deviation, bool everywhere) {
  const auto read = [=](const Part& part, checkpoint::Slot, const Box& box, float* out) {
    const uint64_t key = random_bits(seed, hash64(part.tensor.name));
    const double mean = part.init == Init::ones ? 1 : 0, root_of_width = std::sqrt(part.tensor.whole().columns);
    fill(part.tensor, box, out, [&](uint64_t place) {
      const auto uniform = [&] { return static_cast<double>(random_bits(key, place)) * 0x1p-64; };
      if (part.init == Init::uniform) return (2 * uniform() - 1) / root_of_width;
      if (part.init == Init::decay_rate) return std::log(std::lerp(kSlowestRate, kFastestRate, uniform()));
      if (part.init == Init::time_step) {
        return std::log(std::expm1(kShortestStep * std::pow(kLongestStep / kShortestStep, uniform())));
      }
      return everywhere || part.init == Init::normal ? mean + deviation * random_normal(key, place) : mean;
    });
  };
  return {.read = read};
}

Source checkpoint_source(const checkpoint::Checkpoint& checkpoint) {
  return {.has_moments = true,
          .read = [&checkpoint](const Part& part, checkpoint::Slot slot, const Box& box, float* out) {
            checkpoint.read(part.tensor.name, slot, box, out);
          }};
}

}  // namespace longhaul::weights
