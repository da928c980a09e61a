#include "longhaul/arch/packed_layout.hpp"

#include <bit>
#include <numeric>

#include "longhaul/base/arithmetic.hpp"

namespace longhaul {
namespace {

using Encoding = WeightFormat::Encoding;

constexpr int kOneRunShift = 48;  // more values than any part has

int bits_of(Encoding encoding, int64_t element) {
  if (encoding == Encoding::plain) return static_cast<int>(8 * element);
  return encoding == Encoding::bfloat16 ? 16 : encoding == Encoding::fp8 ? 8 : 4;
}

// Of the greatest power of two that divides each place, among the held values, where a stretch of `block` begins.
int shift_within(int64_t block, const Part& part, int64_t padded_columns) {
  const int64_t width = part.tensor.whole().columns, matrix_rows = part.format.matrix_rows;
  int64_t step = std::gcd(std::gcd(width, part.box.column), padded_columns);
  if (matrix_rows > 0 && part.box.columns == width && padded_columns == width) {
    step = width * (matrix_rows == part.tensor.whole().rows ? part.box.row : std::gcd(matrix_rows, part.box.row));
  }
  return std::countr_zero(static_cast<uint64_t>(std::gcd(block, step)));
}

}  // namespace

PackedLayout::PackedLayout(const Part& part, int64_t padded_columns, int64_t element)
    : columns(padded_columns), values(part.padded_rows * columns), bits(bits_of(part.format.encoding, element)) {
  const WeightFormat& format = part.format;
  if (has_codes()) {
    group_shift = shift_within(format.block, part, columns);
    groups = divide_up(values, int64_t{1} << group_shift);
  }
  if (format.quantizes_scales) {  // MXFP4's are powers of two, which need no factor
    run_shift =
        format.encoding == Encoding::mxfp4 ? kOneRunShift : shift_within(format.block * kScalesInRun, part, columns);
    // A run takes eight bytes, and each of its groups saves three.
    runs = run_shift >= group_shift + 2 ? divide_up(values, int64_t{1} << run_shift) : 0;
  }
  constexpr auto kFloat = static_cast<int64_t>(sizeof(float));
  scales_at = round_up(divide_up(values * bits, 8), kAlignment);
  runs_at = round_up(scales_at + groups * (runs > 0 ? 1 : kFloat), kAlignment);
  bytes = round_up(runs_at + runs * 2 * kFloat, kAlignment);
}

int64_t packed_bytes(const ParamSpec& param, int64_t element) {
  int64_t bytes = 0;
  for (const Part& part : param.parts) bytes += PackedLayout(part, param.padded_columns, element).bytes;
  return bytes;
}

}  // namespace longhaul
