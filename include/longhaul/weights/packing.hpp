#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "longhaul/arch/model_spec.hpp"
#include "longhaul/arch/packed_layout.hpp"
#include "longhaul/checkpoint/weights_digest.hpp"
#include "longhaul/weights/source.hpp"

// Frozen weights as codes and scales. A value is its code's level times its block's scale.
namespace longhaul::weights {

// A scale that is itself quantized: its code's level times the factor, plus the offset.
struct CodedScale {
  uint8_t code = 0;
  float factor = 1, offset = 0;
};

// A box of a quantized matrix.
struct CodedBox {
  std::vector<uint8_t> codes;  // one for each value, as is the next
  std::vector<float> scales;
  std::function<CodedScale(int64_t place)> coded_scale;  // of that value; unset where scales are powers of two
};

// What the codes of values stand for, and those of scales.
const std::vector<float>& levels_of(WeightFormat::Encoding encoding);
const std::vector<float>& scale_levels_of(WeightFormat::Encoding encoding);

// Gives the tensors whose format is made on loading the values that bitsandbytes would, and the others as they are.
Source quantized_source(const Source& source, const WeightFormats& formats);

// Fills `bytes`, which are zeros, on all threads. Returns the part's term of the digest of what `source` reads.
checkpoint::WeightsDigest pack(const Source& source, const Part& part, const PackedLayout& layout,
                               std::span<uint8_t> bytes);

}  // namespace longhaul::weights
