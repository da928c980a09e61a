#include "data/pictures/resize.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

namespace longhaul::data::pictures {
namespace {

// Of 32 bits, 8 hold the level and 2 the sign and the overshoot.
constexpr int kFractionBits = 22;
constexpr int32_t kOne = 1 << kFractionBits;

double reach_of(Filter filter) { return filter == Filter::lanczos ? 3 : filter == Filter::bicubic ? 2 : 1; }

double sinc(double x) { return x == 0 ? 1 : std::sin(std::numbers::pi * x) / (std::numbers::pi * x); }

double weight_at(Filter filter, double x) {
  if (x >= reach_of(filter)) return 0;
  if (filter == Filter::bilinear) return 1 - x;
  if (filter == Filter::lanczos) return sinc(x) * sinc(x / reach_of(filter));
  constexpr double kA = -0.5;  // Keys' cubic, which is exact for parabolas
  return x < 1 ? ((kA + 2) * x - (kA + 3)) * x * x + 1 : kA * (((x - 5) * x + 8) * x - 4);
}

// The old pixels, from `first` on, that make one new pixel along an axis.
struct Taps {
  int64_t first = 0;
  std::vector<int32_t> weights;
};

std::vector<Taps> plan_axis(int64_t from, int64_t to, Filter filter) {
  const double step = static_cast<double>(from) / static_cast<double>(to), widening = std::max(1.0, step);
  const double reach = reach_of(filter) * widening;
  std::vector<Taps> all(to);
  std::vector<double> weights;
  for (int64_t at = 0; at < to; ++at) {
    const double centre = (static_cast<double>(at) + 0.5) * step;
    all[at].first = std::max<int64_t>(0, std::llround(centre - reach));
    const int64_t end = std::min<int64_t>(from, std::llround(centre + reach));
    weights.clear();
    for (int64_t old = all[at].first; old < end; ++old) {
      weights.push_back(weight_at(filter, std::abs(static_cast<double>(old) + 0.5 - centre) / widening));
    }
    const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
    all[at].weights.reserve(weights.size());
    for (const double weight : weights) {
      all[at].weights.push_back(static_cast<int32_t>(std::lround(weight / total * kOne)));
    }
  }
  return all;
}

uint8_t level_of(int32_t sum) {
  const int32_t level = (sum + kOne / 2) >> kFractionBits;
  return static_cast<uint8_t>(level < 0 ? 0 : level > UINT8_MAX ? UINT8_MAX : level);
}

Image resize_across(const Image& image, int64_t width, Filter filter) {
  const std::vector<Taps> columns = plan_axis(image.size.width, width, filter);
  Image out({.width = width, .height = image.size.height});
  for (int64_t y = 0; y < out.size.height; ++y) {
    const uint8_t* line = image.row(y);
    uint8_t* pixel = out.row(y);
    for (const Taps& taps : columns) {
      const uint8_t* old = line + 3 * taps.first;
      int32_t red = 0, green = 0, blue = 0;
      for (const int32_t weight : taps.weights) {
        red += weight * old[0];
        green += weight * old[1];
        blue += weight * old[2];
        old += 3;
      }
      *pixel++ = level_of(red);
      *pixel++ = level_of(green);
      *pixel++ = level_of(blue);
    }
  }
  return out;
}

Image resize_down(const Image& image, int64_t height, Filter filter) {
  const std::vector<Taps> rows = plan_axis(image.size.height, height, filter);
  Image out({.width = image.size.width, .height = height});
  const int64_t count = 3 * out.size.width;
  std::vector<int32_t> buffer(count);
  int32_t* sums = buffer.data();
  for (int64_t y = 0; y < height; ++y) {
    std::fill_n(sums, count, 0);
    const uint8_t* old = image.row(rows[y].first);
    for (const int32_t weight : rows[y].weights) {
      for (int64_t at = 0; at < count; ++at) sums[at] += weight * old[at];
      old += count;
    }
    std::transform(sums, sums + count, out.row(y), level_of);
  }
  return out;
}

}  // namespace

Image resize(Image image, Size size, Filter filter) {
  if (size.width != image.size.width) image = resize_across(image, size.width, filter);
  if (size.height != image.size.height) image = resize_down(image, size.height, filter);
  return image;
}

}  // namespace longhaul::data::pictures
