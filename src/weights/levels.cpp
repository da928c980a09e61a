// What codes stand for.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "longhaul/weights/packing.hpp"

#include "io/float_types.hpp"

namespace longhaul::weights {
namespace {

using Encoding = WeightFormat::Encoding;
using Levels = std::vector<float>;

constexpr int kByteCodes = 256;

Levels e4m3_levels() {
  std::vector<uint8_t> codes(kByteCodes);
  std::iota(codes.begin(), codes.end(), 0);
  Levels levels(kByteCodes);
  io::find_float_type("F8_E4M3")->widen(std::as_bytes(std::span(codes)).data(), kByteCodes, levels.data());
  return levels;
}

// bitsandbytes' "dynamic" type: 0, 1, and for each of seven decades the middles of 2^decade equal steps from 0.1 to 1,
// with either sign. The steps' edges are rounded as by torch.linspace, which counts from the nearer end.
Levels dynamic_levels() {
  Levels levels{0, 1};
  int steps = 1;
  for (const float power : {1e-6F, 1e-5F, 1e-4F, 1e-3F, 1e-2F, 1e-1F, 1.F}) {
    const float step = (1 - 0.1F) / static_cast<float>(steps);
    const auto edge = [&](int index) {
      return index < (steps + 1) / 2 ? std::fma(step, static_cast<float>(index), 0.1F)
                                     : std::fma(-step, static_cast<float>(steps - index), 1.F);
    };
    for (int index = 0; index < steps; ++index) {
      const float level = power * ((edge(index) + edge(index + 1)) / 2);
      levels.insert(levels.end(), {level, -level});
    }
    steps *= 2;
  }
  std::ranges::sort(levels);
  return levels;
}

Levels powers_of_two() {
  Levels levels(kByteCodes);
  for (int code = 0; code < kByteCodes; ++code) levels[code] = std::ldexp(1.F, code - io::kExponentBias);
  return levels;
}

}  // namespace

const Levels& levels_of(Encoding encoding) {
  // Quantiles of the normal distribution (Dettmers and others, "QLoRA", arXiv 2305.14314).
  static const Levels nf4{-1.F,
                          -0.6961928009986877F,
                          -0.5250730514526367F,
                          -0.39491748809814453F,
                          -0.28444138169288635F,
                          -0.18477343022823334F,
                          -0.09105003625154495F,
                          0.F,
                          0.07958029955625534F,
                          0.16093020141124725F,
                          0.24611230194568634F,
                          0.33791524171829224F,
                          0.44070982933044434F,
                          0.5626170039176941F,
                          0.7229568362236023F,
                          1.F};
  static const Levels fp4{0.F, 1.F / 192,  2.F / 3,  1.F,  1.F / 3,  .5F,  1.F / 6,  .25F,
                          0.F, -1.F / 192, -2.F / 3, -1.F, -1.F / 3, -.5F, -1.F / 6, -.25F};
  static const Levels mxfp4(io::kMxfp4Levels.begin(), io::kMxfp4Levels.end()), fp8 = e4m3_levels();
  return encoding == Encoding::nf4 ? nf4 : encoding == Encoding::fp4 ? fp4 : encoding == Encoding::fp8 ? fp8 : mxfp4;
}

const Levels& scale_levels_of(Encoding encoding) {
  static const Levels powers = powers_of_two(), dynamic = dynamic_levels();
  return encoding == Encoding::mxfp4 ? powers : dynamic;
}

}  // namespace longhaul::weights
