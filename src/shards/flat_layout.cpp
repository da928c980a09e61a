#include "longhaul/shards/flat_layout.hpp"

#include <algorithm>

#include "longhaul/base/arithmetic.hpp"

namespace longhaul::shards {
namespace {

constexpr int64_t kAlignment = 64;  // values; GEMMs and vector loads want aligned operands

Range overlap(const Range& a, const Range& b) {
  const int64_t first = std::max(a.first, b.first);
  return {first, std::min(a.end(), b.end()) - first};
}

// A run of a row-major matrix's values as boxes: the end of a row, whole rows, and the start of a row.
std::vector<Box> boxes_of(Range run, int64_t columns) {
  std::vector<Box> boxes;
  while (run.count > 0) {
    const int64_t row = run.first / columns, column = run.first % columns;
    const bool whole_rows = column == 0 && run.count >= columns;
    boxes.push_back(whole_rows ? Box{row, run.count / columns, 0, columns}
                               : Box{row, 1, column, std::min(run.count, columns - column)});
    run = {run.first + boxes.back().size(), run.count - boxes.back().size()};
  }
  return boxes;
}

// Of a parameter that keeps float32. Two 16-bit places hold a value's bits; of two wide ones, the first holds it.
Tensor wide_values(const Tensor& pairs) {
  return pairs.element_size() == 2 ? pairs.view(at::kFloat) : pairs.view({-1, 2}).select(1, 0);
}

}  // namespace

FlatLayout::FlatLayout(std::shared_ptr<const UnitSpec> spec, int shards, const Holds& holds)
    : spec_(std::move(spec)), params_(spec_->params.size()), shards_(shards) {
  for (const bool vectors : {false, true}) {
    for (size_t id = 0; id < params_.size(); ++id) {
      const ParamSpec& param = spec_->params[id];
      if (param.is_vector() != vectors || !holds(param)) continue;
      params_[id] = {size_, param.shape()[0] * param.padded_columns};
      size_ = round_up(params_[id].end(), kAlignment);
    }
    if (!vectors) matrices_end_ = size_;
  }
  size_ = round_up(size_, kAlignment * shards);
}

void FlatLayout::view(const Tensor& weights, const Tensor& grads, nn::Params& params) const {
  for (size_t id = 0; id < params_.size(); ++id) {
    if (params_[id].count == 0) continue;
    const auto shaped = [&](const Tensor& flat) {
      if (!flat.defined()) return Tensor();
      const Tensor held = params_[id].of(flat);
      return spec_->params[id].keeps_float32() ? wide_values(held) : held.view(spec_->params[id].shape());
    };
    params[id] = {.value = shaped(weights), .grad = shaped(grads)};
  }
}

void FlatLayout::restore_float32(const Range& within, const Tensor& wide, const Tensor& working) const {
  if (working.scalar_type() == wide.scalar_type()) return;
  for (size_t id = 0; id < params_.size(); ++id) {
    const Range held = overlap(params_[id], within), pairs{.first = held.first - within.first, .count = held.count};
    if (held.count > 0 && spec_->params[id].keeps_float32())
      wide_values(pairs.of(working)).copy_(wide_values(pairs.of(wide)));
  }
}

void FlatLayout::for_each_part(const Range& within,
                               const std::function<void(const Part&, Range, int64_t)>& visit) const {
  for (size_t id = 0; id < params_.size(); ++id) {
    const ParamSpec& param = spec_->params[id];
    if (params_[id].count == 0) continue;
    Range range{params_[id].first, 0};
    for (const Part& part : param.parts) {
      range = {range.end(), part.padded_rows * param.padded_columns};
      if (overlap(range, within).count > 0) visit(part, range, param.padded_columns);
    }
  }
}

std::vector<Piece> FlatLayout::pieces(const Range& within) const {
  std::vector<Piece> pieces;
  for_each_part(within, [&](const Part& part, Range range, int64_t columns) {
    const Range held = overlap(range, within);
    for (const Box& padded : boxes_of({held.first - range.first, held.count}, columns)) {
      const Box box = intersect(padded, {0, part.box.rows, 0, part.box.columns});
      if (box.size() == 0) continue;
      pieces.push_back({&part,
                        {part.box.row + box.row, box.rows, part.box.column + box.column, box.columns},
                        range.first - within.first + box.row * columns + box.column,
                        columns});
    }
  });
  return pieces;
}

std::vector<Range> FlatLayout::ranges(const Range& within, const std::function<bool(const Part&)>& wanted) const {
  std::vector<Range> found, joined;
  for_each_part(within, [&](const Part& part, Range range, int64_t) {
    const Range held = overlap(range, within);
    if (wanted(part)) found.push_back({held.first - within.first, held.count});
  });
  std::ranges::sort(found, {}, &Range::first);
  for (const Range& range : found) {
    if (!joined.empty() && joined.back().end() == range.first) {
      joined.back().count += range.count;
    } else {
      joined.push_back(range);
    }
  }
  return joined;
}

}  // namespace longhaul::shards
