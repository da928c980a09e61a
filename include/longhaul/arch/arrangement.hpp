#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "longhaul/base/box.hpp"

namespace longhaul {

// How one of a model's tensors lies in its files, where that is not under its own name and in its own shape.
// longhaul stacks the matrices of a layer's experts by rows, as [experts * outputs, inputs], each gate before its up.
struct Arrangement {
  // One name: the stored tensor is [experts, outputs, inputs]. With a '*', which stands for an expert's number, each
  // expert has a tensor of each name, and these share its rows equally.
  std::vector<std::string> names;
  int64_t experts = 0;          // 0 where only the name differs
  bool is_transposed = false;   // the stored tensor is [experts, inputs, outputs]
  bool is_interleaved = false;  // the outputs of gate and up alternate

  // A stored tensor, and the box of `tensor` that has its values.
  struct Stored {
    TensorInfo info;
    Box box;
  };
  std::vector<Stored> stored_tensors(const TensorInfo& tensor) const;

  // Reads a box of a stored tensor, which is taken as a matrix of so many columns.
  using ReadStored = std::function<void(const std::string& name, int64_t columns, const Box& box, float* out)>;
  void read(const TensorInfo& tensor, const Box& box, const ReadStored& read_stored, float* out) const;

  // Whether the files have an expert's values in another order. This function then brings them into that order.
  bool reorders() const { return is_transposed || is_interleaved; }
  std::vector<float> in_stored_order(std::span<const float> expert, int64_t inputs) const;

  bool operator==(const Arrangement&) const = default;
};

using Arrangements = std::map<std::string, Arrangement>;  // by the name of the model's tensor

}  // namespace longhaul
