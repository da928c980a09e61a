#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

namespace longhaul {

// A rectangle of a tensor, in the coordinates of the whole tensor. A vector of n values is n rows of one column.
struct Box {
  int64_t row = 0, rows = 0, column = 0, columns = 0;

  int64_t size() const { return rows * columns; }
  bool operator==(const Box&) const = default;
};

inline Box intersect(const Box& a, const Box& b) {
  const int64_t row = std::max(a.row, b.row), column = std::max(a.column, b.column);
  return {row, std::max<int64_t>(0, std::min(a.row + a.rows, b.row + b.rows) - row), column,
          std::max<int64_t>(0, std::min(a.column + a.columns, b.column + b.columns) - column)};
}

// A tensor under its Hugging Face name. Its first dimension counts as rows, and all others together as columns.
struct TensorInfo {
  std::string name;
  std::vector<int64_t> shape;

  Box whole() const {
    Box box{.rows = shape.at(0), .columns = 1};
    for (size_t axis = 1; axis < shape.size(); ++axis) box.columns *= shape[axis];
    return box;
  }
  bool operator==(const TensorInfo&) const = default;
};

}  // namespace longhaul
