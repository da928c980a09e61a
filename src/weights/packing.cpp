#include "longhaul/weights/packing.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <cstring>

#include "longhaul/base/arithmetic.hpp"
#include "longhaul/cluster/agree.hpp"

#include "io/float_types.hpp"
#include "weights/by_rows.hpp"

namespace longhaul::weights {
namespace {

// Infinity takes the last code.
CodedScale power_of_two(float scale) {
  return {.code = static_cast<uint8_t>(std::min(std::ilogb(scale), io::kExponentBias + 1) + io::kExponentBias)};
}

// Puts pieces of a part in their places. Threads may share it, unless their pieces share a byte.
class Packer {
 public:
  Packer(const Part& part, const PackedLayout& layout, std::span<uint8_t> bytes)
      : part_(part), layout_(layout), bytes_(bytes.data()) {}

  checkpoint::WeightsDigest digest() const { return {.sum = digest_}; }

  void add_values(const Source& source, const Box& piece) {
    const io::FloatType& type = *io::find_float_type(layout_.bits == 16 ? "BF16" : layout_.bits == 32 ? "F32" : "F64");
    std::vector<float> values(piece.size());
    source.read(part_, checkpoint::Slot::weight, piece, values.data());
    for (int64_t row = 0; row < piece.rows; ++row) {
      type.narrow(&values[row * piece.columns], piece.columns,
                  reinterpret_cast<std::byte*>(bytes_ + start_of(piece.row + row) * type.bytes));
    }
    add_to_digest(piece, values);
  }

  // Padding is to expand to zeros, whatever scale its group has.
  void fill_with_zero_codes() const {
    const std::vector<float>& levels = levels_of(part_.format.encoding);
    const auto zero = static_cast<int>(std::ranges::find(levels, 0.F) - levels.begin());
    if (zero != 0) std::memset(bytes_, zero * 0x11, layout_.scales_at);
  }

  void add_codes(const Box& piece, CodedBox coded) {
    for (int64_t row = 0; row < piece.rows; ++row) {
      const int64_t first = start_of(piece.row + row), place = row * piece.columns;
      put_codes(first, std::span(coded.codes).subspan(place, piece.columns));
      const int64_t group = int64_t{1} << layout_.group_shift;
      for (int64_t at = round_up(first, group); at < first + piece.columns; at += group) {
        put_scale(at, coded, place + at - first);
      }
    }
    const float* const levels = levels_of(part_.format.encoding).data();
    std::vector<float>& values = coded.scales;
    for (int64_t place = 0; place < piece.size(); ++place) values[place] *= levels[coded.codes[place]];
    add_to_digest(piece, values);
  }

 private:
  int64_t start_of(int64_t row) const { return (row - part_.box.row) * layout_.columns; }

  void add_to_digest(const Box& piece, const std::vector<float>& values) {
    checkpoint::WeightsDigest own;
    own.add(part_.tensor, piece, values.data());
    digest_ += own.sum;
  }

  void put_codes(int64_t first, std::span<const uint8_t> codes) const {
    if (layout_.bits == 8) return static_cast<void>(std::ranges::copy(codes, bytes_ + first));
    uint8_t* to = bytes_ + first / 2;
    if (first % 2 == 1) {
      *to = (*to & 0x0FU) | (codes.front() << 4U);
      ++to;
      codes = codes.subspan(1);
    }
    const size_t pairs = codes.size() / 2;
    for (size_t pair = 0; pair < pairs; ++pair) to[pair] = codes[2 * pair] | (codes[2 * pair + 1] << 4U);
    if (codes.size() % 2 == 1) to[pairs] = (to[pairs] & 0xF0U) | codes.back();
  }

  // Of the group that begins with held value `at`, which is value `place` of `coded`.
  void put_scale(int64_t at, const CodedBox& coded, int64_t place) const {
    const int64_t group = at >> layout_.group_shift, run = at >> layout_.run_shift;
    uint8_t* const scales = bytes_ + layout_.scales_at;
    if (layout_.runs == 0) {
      std::memcpy(scales + group * sizeof(float), &coded.scales[place], sizeof(float));
      return;
    }
    const CodedScale scale = coded.coded_scale ? coded.coded_scale(place) : power_of_two(coded.scales[place]);
    scales[group] = scale.code;
    const std::array pair{scale.factor, scale.offset};
    if (run << layout_.run_shift == at) std::memcpy(bytes_ + layout_.runs_at + run * sizeof pair, &pair, sizeof pair);
  }

  const Part& part_;
  const PackedLayout& layout_;
  uint8_t* bytes_;
  std::atomic<uint64_t> digest_ = 0;
};

}  // namespace

checkpoint::WeightsDigest pack(const Source& source, const Part& part, const PackedLayout& layout,
                               std::span<uint8_t> bytes) {
  Packer packer(part, layout, bytes);
  if (!layout.has_codes()) {
    by_rows(part.box, 1, [&](const Box& piece) { packer.add_values(source, piece); });
    return packer.digest();
  }
  packer.fill_with_zero_codes();
  const Box whole = part.tensor.whole();
  const int64_t height = part.format.matrix_rows > 0 ? part.format.matrix_rows : whole.rows;
  for (int64_t row = part.box.row; row < part.box.row + part.box.rows && part.box.columns > 0;) {
    cluster::throw_if_stopping();
    const ReadCoded read = source.open_coded(part, row);
    Box left = intersect(part.box, {.row = row - row % height, .rows = height, .columns = whole.columns});
    row += left.rows;
    const auto add = [&](const Box& piece) { packer.add_codes(piece, read(piece)); };
    if ((left.row - part.box.row) % 2 == 1) {  // so that the threads' pieces begin on whole bytes
      add({left.row++, 1, left.column, left.columns});
      --left.rows;
    }
    by_rows(left, 2, add);
  }
  return packer.digest();
}

}  // namespace longhaul::weights
