#pragma once

#include <cstdint>

#include "longhaul/arch/params.hpp"

namespace longhaul {

constexpr int64_t kScalesInRun = 256;  // bitsandbytes quantizes so many scales together

// The bytes in which a rank holds a part of a packed parameter: its padded rows as one sequence of values, then the
// scales, then the runs, as kernels::Packed reads them. A group is the longest stretch that no block's edge cuts. Where
// the tensor ranks or the rows' length cut blocks, groups are shorter and repeat a scale, so no layout changes a value.
struct PackedLayout {
  static constexpr int64_t kAlignment = 64;  // bytes

  // `element` is the compute type's size in bytes.
  PackedLayout(const Part& part, int64_t padded_columns, int64_t element);

  bool has_codes() const { return bits <= 8; }

  int64_t columns = 0, values = 0;
  int bits = 0;  // of a value
  int group_shift = 0, run_shift = 0;
  int64_t groups = 0, runs = 0;  // with no runs, the scales are float32
  int64_t scales_at = 0, runs_at = 0, bytes = 0;
};

// Of all its parts, one after the other.
int64_t packed_bytes(const ParamSpec& param, int64_t element);

}  // namespace longhaul
