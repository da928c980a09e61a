#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "longhaul/nn/param.hpp"

namespace longhaul::shards {

using at::Tensor;

// Some consecutive values of a flat buffer.
struct Range {
  int64_t first = 0, count = 0;

  int64_t end() const { return first + count; }
  Tensor of(const Tensor& flat) const { return flat.narrow(0, first, count); }
};

// A box of a Hugging Face tensor, and where it lies in a flat buffer.
struct Piece {
  const Part* part = nullptr;
  Box box;
  int64_t offset = 0, row_stride = 0;

  Tensor of(const Tensor& flat) const {
    return flat.as_strided({box.rows, box.columns}, {row_stride, 1}, flat.storage_offset() + offset);
  }
};

// Where a unit's parameters lie in one flat buffer that divides into equal shards. Matrices come first, so that weight
// decay applies to a prefix. The gaps hold zeros.
class FlatLayout {
 public:
  using Holds = std::function<bool(const ParamSpec&)>;

  // It holds some of the unit's parameters, or none.
  FlatLayout(std::shared_ptr<const UnitSpec> spec, int shards, const Holds& holds);

  int64_t size() const { return size_; }
  int64_t matrices_end() const { return matrices_end_; }
  Range shard(int index) const { return {size_ / shards_ * index, size_ / shards_}; }

  // Sets the parameters that it holds to views of whole buffers, either of which may be undefined.
  void view(const Tensor& weights, const Tensor& grads, nn::Params& params) const;

  // `working` is a rounded copy of `wide`, and both hold the range `within`. This gives the parameters that keep
  // float32 their exact values back.
  void restore_float32(const Range& within, const Tensor& wide, const Tensor& working) const;

  // Both list what lies `within` a range, with offsets from its start.
  std::vector<Piece> pieces(const Range& within) const;
  std::vector<Range> ranges(const Range& within, const std::function<bool(const Part&)>& wanted) const;

 private:
  // Calls `visit` with each part that overlaps `within`, its whole range, and its row length.
  void for_each_part(const Range& within, const std::function<void(const Part&, Range, int64_t)>& visit) const;

  std::shared_ptr<const UnitSpec> spec_;
  std::vector<Range> params_;  // empty for those not held
  int shards_;
  int64_t size_ = 0, matrices_end_ = 0;
};

}  // namespace longhaul::shards
