#include "longhaul/arch/arrangement.hpp"

#include <algorithm>

namespace longhaul {
namespace {

constexpr int64_t kTileSide = 32;  // of a transposition, so that both of its sides stay in the cache

bool is_split(const Arrangement& arrangement) { return arrangement.names.front().find('*') != std::string::npos; }

// The rows that lie in one stored matrix: an expert's, or those of its gate or its up.
int64_t matrix_rows(const Arrangement& arrangement, const TensorInfo& tensor) {
  return tensor.shape[0] / arrangement.experts / std::ssize(arrangement.names);
}

std::string name_of_matrix(const Arrangement& arrangement, int64_t matrix) {
  const int64_t kinds = std::ssize(arrangement.names);
  std::string name = arrangement.names[matrix % kinds];
  return is_split(arrangement) ? name.replace(name.find('*'), 1, std::to_string(matrix / kinds)) : name;
}

int64_t stored_output(const Arrangement& arrangement, int64_t row, int64_t rows) {
  return arrangement.is_interleaved ? row % (rows / 2) * 2 + row / (rows / 2) : row;
}

// Calls visit(place in `box`, place in `stored`) for each value of a box of one matrix of so many rows. `stored` is a
// box of the stored matrix, with its outputs as rows, that holds them all.
template <class Visit>
void for_each_value(const Arrangement& arrangement, int64_t rows, const Box& box, const Box& stored,
                    const Visit& visit) {
  const int64_t output_step = arrangement.is_transposed ? 1 : box.columns;
  const int64_t input_step = arrangement.is_transposed ? stored.rows : 1;
  const int64_t width = arrangement.is_transposed ? kTileSide : box.columns;
  for (int64_t first = 0; first < box.columns; first += width) {
    const int64_t end = std::min(first + width, box.columns);
    for (int64_t row = 0; row < box.rows; ++row) {
      const int64_t start = (stored_output(arrangement, box.row + row, rows) - stored.row) * output_step;
      for (int64_t column = first; column < end; ++column) {
        visit(row * box.columns + column, start + column * input_step);
      }
    }
  }
}

// The least box of stored outputs that holds those of `box`.
Box stored_box(const Arrangement& arrangement, int64_t rows, const Box& box) {
  int64_t first = rows, last = 0;
  for (int64_t row = box.row; row < box.row + box.rows; ++row) {
    first = std::min(first, stored_output(arrangement, row, rows));
    last = std::max(last, stored_output(arrangement, row, rows));
  }
  return {.row = first, .rows = last + 1 - first, .column = box.column, .columns = box.columns};
}

}  // namespace

std::vector<Arrangement::Stored> Arrangement::stored_tensors(const TensorInfo& tensor) const {
  if (experts == 0) return {{.info = {names.front(), tensor.shape}, .box = tensor.whole()}};
  std::vector<int64_t> shape = tensor.shape;
  const int64_t rows = shape[0] = matrix_rows(*this, tensor);
  if (is_transposed) std::ranges::reverse(shape);
  if (!is_split(*this)) {
    shape.insert(shape.begin(), experts);
    return {{.info = {names.front(), shape}, .box = tensor.whole()}};
  }
  std::vector<Stored> stored;
  stored.reserve(experts * names.size());
  for (int64_t matrix = 0; matrix < experts * std::ssize(names); ++matrix) {
    stored.push_back({.info = {name_of_matrix(*this, matrix), shape},
                      .box = {.row = matrix * rows, .rows = rows, .columns = tensor.whole().columns}});
  }
  return stored;
}

void Arrangement::read(const TensorInfo& tensor, const Box& box, const ReadStored& read_stored, float* out) const {
  const int64_t inputs = tensor.whole().columns;
  if (box.size() == 0) return;
  if (experts == 0 || (!is_split(*this) && !reorders())) return read_stored(names.front(), inputs, box, out);
  const int64_t rows = matrix_rows(*this, tensor);
  std::vector<float> values;
  for (int64_t matrix = box.row / rows; matrix * rows < box.row + box.rows; ++matrix) {
    Box part = intersect(box, {.row = matrix * rows, .rows = rows, .columns = inputs});
    float* const to = out + (part.row - box.row) * box.columns;
    part.row -= matrix * rows;
    if (!reorders()) {
      read_stored(name_of_matrix(*this, matrix), inputs, part, to);
      continue;
    }
    const Box stored = stored_box(*this, rows, part);
    values.resize(stored.size());
    if (is_transposed) {
      read_stored(names.front(), rows, {matrix * inputs + stored.column, stored.columns, stored.row, stored.rows},
                  values.data());
    } else {
      read_stored(names.front(), inputs, {matrix * rows + stored.row, stored.rows, stored.column, stored.columns},
                  values.data());
    }
    for_each_value(*this, rows, part, stored, [&](int64_t own, int64_t theirs) { to[own] = values[theirs]; });
  }
}

std::vector<float> Arrangement::in_stored_order(std::span<const float> expert, int64_t inputs) const {
  std::vector<float> stored(expert.size());
  const Box whole{.rows = std::ssize(expert) / inputs, .columns = inputs};
  for_each_value(*this, whole.rows, whole, whole, [&](int64_t own, int64_t theirs) { stored[theirs] = expert[own]; });
  return stored;
}

}  // namespace longhaul
