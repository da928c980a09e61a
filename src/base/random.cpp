#include "longhaul/base/random.hpp"

#include <cmath>
#include <numbers>
#include <numeric>
#include <utility>

namespace longhaul {

double random_normal(uint64_t key, uint64_t counter) {
  const uint64_t bits = random_bits(key, counter);
  const double radius = (static_cast<double>(bits >> 32U) + 0.5) * 0x1p-32;
  const double turn = static_cast<double>(bits & 0xffffffffU) * 0x1p-32;
  return std::sqrt(-2 * std::log(radius)) * std::cos(2 * std::numbers::pi * turn);  // Box-Muller
}

std::vector<int64_t> random_permutation(uint64_t key, int64_t count) {
  std::vector<int64_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  for (int64_t last = count - 1; last > 0; --last) std::swap(order[last], order[random_bits(key, last) % (last + 1)]);
  return order;
}

}  // namespace longhaul
