// Quantizes matrices as bitsandbytes does. Checkpoints hold a digest of the result, so it must never change.
#include <algorithm>
#include <array>
#include <bit>
#include <memory>
#include <mutex>
#include <numeric>

#include "longhaul/arch/weight_formats.hpp"
#include "longhaul/base/arithmetic.hpp"
#include "longhaul/weights/packing.hpp"

#include "weights/by_rows.hpp"

namespace longhaul::weights {
namespace {

// The greatest magnitude, or NaN if there is one: the bits below the sign count up in that order.
float greatest_magnitude(std::span<const float> values) {
  uint32_t greatest = 0;
  for (const float value : values) greatest = std::max(greatest, std::bit_cast<uint32_t>(value) & 0x7fffffffU);
  return std::bit_cast<float>(greatest);
}

// Finds the nearest of `kLevels` levels, and of two the lower.
template <size_t kLevels>
class Quantizer {
 public:
  explicit Quantizer(const std::vector<float>& levels) {
    std::iota(ascending_.begin(), ascending_.end(), 0);
    std::ranges::stable_sort(ascending_, {}, [&](uint8_t code) { return levels[code]; });
    for (size_t rank = 0; rank + 1 < kLevels; ++rank) {
      edges_[rank] = (levels[ascending_[rank]] + levels[ascending_[rank + 1]]) / 2;
    }
  }

  // Returns the block's scale.
  float quantize(std::span<const float> block, uint8_t* codes) const {
    const float scale = greatest_magnitude(block), inverse = 1 / std::max(scale, 1e-38F);
    const std::array edges = edges_;  // which `codes` cannot overlap
    for (size_t index = 0; index < block.size(); ++index) {
      const float value = block[index] * inverse;
      uint32_t rank = 0;
      for (const float edge : edges) rank += value > edge ? 1 : 0;
      codes[index] = static_cast<uint8_t>(rank);
    }
    for (uint8_t& code : std::span(codes, block.size())) code = ascending_[code];
    return scale;
  }

 private:
  std::array<uint8_t, kLevels> ascending_{};
  std::array<float, kLevels - 1> edges_{};
};

// One matrix of a tensor. All of it is read at once, since its scales are quantized around their mean.
class FourBitMatrix {
 public:
  FourBitMatrix(const Source& source, const Part& part, const WeightFormat& format, int64_t row)
      : format_(format),
        box_{.row = row - row % format.matrix_rows, .rows = format.matrix_rows, .columns = part.tensor.whole().columns},
        codes_(box_.size()),
        scales_(divide_up(box_.size(), format.block)) {
    const Quantizer<16> quantizer(levels_of(format.encoding));
    by_rows(box_, format.block / std::gcd(format.block, box_.columns), [&](const Box& piece) {
      std::vector<float> values(piece.size());
      source.read(part, checkpoint::Slot::weight, piece, values.data());
      const int64_t first = (piece.row - box_.row) * box_.columns;
      for (int64_t at = 0; at < piece.size(); at += format.block) {
        const auto block = std::span(values).subspan(at, std::min(format.block, piece.size() - at));
        scales_[(first + at) / format.block] = quantizer.quantize(block, &codes_[first + at]);
      }
    });
    if (format.quantizes_scales) quantize_scales();
  }

  const Box& box() const { return box_; }

  void read(const Box& box, float* out) const {
    const float* const levels = levels_of(format_.encoding).data();
    for_each_stretch(box, [&](int64_t place, int64_t own, int64_t count) {
      const float scale = scales_[own / format_.block];
      for (int64_t index = 0; index < count; ++index) out[place + index] = levels[codes_[own + index]] * scale;
    });
  }

  // The result refers to this matrix.
  CodedBox coded(const Box& box) const {
    CodedBox result{.codes = std::vector<uint8_t>(box.size()), .scales = std::vector<float>(box.size())};
    for_each_stretch(box, [&](int64_t place, int64_t own, int64_t count) {
      std::copy_n(&codes_[own], count, &result.codes[place]);
      std::fill_n(&result.scales[place], count, scales_[own / format_.block]);
    });
    result.coded_scale = [this, box](int64_t place) {
      const int64_t block = place_of(box.row + place / box.columns, box.column + place % box.columns) / format_.block;
      return CodedScale{.code = scale_codes_[block], .factor = factors_[block / kScalesInRun], .offset = offset_};
    };
    return result;
  }

 private:
  int64_t place_of(int64_t row, int64_t column) const { return (row - box_.row) * box_.columns + column; }

  // Calls visit(place in the box, place in the matrix, count) for the values of each row and block.
  template <class Visit>
  void for_each_stretch(const Box& box, const Visit& visit) const {
    for (int64_t row = 0; row < box.rows; ++row) {
      const int64_t first = place_of(box.row + row, box.column);
      for (int64_t column = 0, count = 0; column < box.columns; column += count) {
        count = std::min(box.columns - column, format_.block - (first + column) % format_.block);
        visit(row * box.columns + column, first + column, count);
      }
    }
  }

  void quantize_scales() {
    const std::vector<float>& levels = scale_levels_of(format_.encoding);
    const Quantizer<256> quantizer(levels);
    const int64_t count = std::ssize(scales_);
    offset_ = static_cast<float>(std::accumulate(scales_.begin(), scales_.end(), 0.0) / static_cast<double>(count));
    scale_codes_.resize(count);
    factors_.resize(divide_up(count, kScalesInRun));
    by_rows({.rows = std::ssize(factors_), .columns = kScalesInRun * format_.block}, 1, [&](const Box& runs) {
      for (int64_t run = runs.row; run < runs.row + runs.rows; ++run) {
        const int64_t first = run * kScalesInRun;
        const auto scales = std::span(scales_).subspan(first, std::min(kScalesInRun, count - first));
        for (float& scale : scales) scale -= offset_;
        const uint8_t* code = &scale_codes_[first];
        factors_[run] = quantizer.quantize(scales, &scale_codes_[first]);
        for (float& scale : scales) scale = levels[*code++] * factors_[run] + offset_;
      }
    });
  }

  WeightFormat format_;
  Box box_;
  std::vector<uint8_t> codes_, scale_codes_;
  std::vector<float> scales_, factors_;
  float offset_ = 0;
};

// An export reads a matrix in many pieces.
class LastMatrix {
 public:
  std::shared_ptr<const FourBitMatrix> open(const Source& source, const Part& part, const WeightFormat& format,
                                            int64_t row) {
    const std::scoped_lock lock(mutex_);
    if (name_ != part.tensor.name || matrix_->box().row != row - row % format.matrix_rows) {
      matrix_ = std::make_shared<const FourBitMatrix>(source, part, format, row);
      name_ = part.tensor.name;
    }
    return matrix_;
  }

 private:
  std::mutex mutex_;
  std::string name_;
  std::shared_ptr<const FourBitMatrix> matrix_;
};

}  // namespace

Source quantized_source(const Source& source, const WeightFormats& formats) {
  const auto shared = std::make_shared<const WeightFormats>(formats);
  const auto read = [source, shared, last = std::make_shared<LastMatrix>()](const Part& part, checkpoint::Slot slot,
                                                                            const Box& box, float* out) {
    const auto found = shared->find(part.tensor.name);
    if (found == shared->end() || !is_made_on_loading(found->second)) return source.read(part, slot, box, out);
    for (int64_t row = box.row; row < box.row + box.rows && box.columns > 0;) {
      const std::shared_ptr<const FourBitMatrix> matrix = last->open(source, part, found->second, row);
      const Box piece = intersect(box, matrix->box());
      matrix->read(piece, out + (row - box.row) * box.columns);
      row += piece.rows;
    }
  };
  const auto open_coded = [source](const Part& part, int64_t row) -> ReadCoded {
    if (!is_made_on_loading(part.format)) return source.open_coded(part, row);
    return std::bind_front(&FourBitMatrix::coded,
                           std::make_shared<const FourBitMatrix>(source, part, part.format, row));
  };
  return {.read = read, .open_coded = open_coded};
}

}  // namespace longhaul::weights
