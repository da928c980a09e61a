#include "io/float_types.hpp"

#include <torch/headeronly/util/BFloat16.h>
#include <torch/headeronly/util/Float8_e4m3fn.h>
#include <torch/headeronly/util/Float8_e4m3fnuz.h>
#include <torch/headeronly/util/Float8_e5m2.h>
#include <torch/headeronly/util/Float8_e5m2fnuz.h>
#include <torch/headeronly/util/Half.h>

#include <array>
#include <cmath>
#include <cstring>

#include "longhaul/base/random.hpp"

namespace longhaul::io {
namespace {

using namespace torch::headeronly;

template <class Stored>
void widen(const std::byte* in, int64_t count, float* out) {
  for (int64_t i = 0; i < count; ++i) {
    Stored stored;
    std::memcpy(&stored, in + i * sizeof stored, sizeof stored);
    out[i] = static_cast<float>(stored);
  }
}

template <class Stored>
void narrow(const float* in, int64_t count, std::byte* out) {
  for (int64_t i = 0; i < count; ++i) {
    const Stored stored(in[i]);
    std::memcpy(out + i * sizeof stored, &stored, sizeof stored);
  }
}

template <class Stored>
void round_at_random(uint64_t key, int64_t first, int64_t count, float* values) {
  for (int64_t i = 0; i < count; ++i) {
    Stored stored(values[i]);
    const float nearer = stored;
    stored.x += std::abs(values[i]) >= std::abs(nearer) ? 1 : -1;  // the bits below the sign count up in magnitude
    const float farther = stored;
    const float draw = static_cast<float>(random_bits(key, first + i) >> 40U) * 0x1p-24F;
    values[i] = draw < (values[i] - nearer) / (farther - nearer) ? farther : nearer;  // false unless all are finite
  }
}

template <class Stored>
constexpr FloatType readable(std::string_view code, std::string_view name) {
  return {.code = code, .name = name, .bytes = sizeof(Stored), .widen = widen<Stored>};
}

template <class Stored>
constexpr FloatType writable(std::string_view code, std::string_view name) {
  FloatType type = readable<Stored>(code, name);
  type.narrow = narrow<Stored>;
  if constexpr (sizeof(Stored) < sizeof(float)) type.round_at_random = round_at_random<Stored>;
  return type;
}

constexpr std::array float_types{
    writable<double>("F64", "float64"),
    writable<float>("F32", "float32"),
    writable<Half>("F16", "float16"),
    writable<BFloat16>("BF16", "bfloat16"),
    readable<Float8_e5m2>("F8_E5M2", "float8_e5m2"),
    readable<Float8_e4m3fn>("F8_E4M3", "float8_e4m3fn"),
    readable<Float8_e5m2fnuz>("F8_E5M2FNUZ", "float8_e5m2fnuz"),
    readable<Float8_e4m3fnuz>("F8_E4M3FNUZ", "float8_e4m3fnuz"),
};

}  // namespace

const FloatType* find_float_type(std::string_view spelling) {
  for (const FloatType& type : float_types) {
    if (type.code == spelling || type.name == spelling) return &type;
  }
  return nullptr;
}

}  // namespace longhaul::io
