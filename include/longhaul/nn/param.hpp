#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

#include "longhaul/base/box.hpp"

namespace longhaul::nn {

using at::Tensor;

// Besides the data and sequence ranks, who else holds the same values. Each holder's gradient is partial.
enum class Sharing { nobody, tensor_ranks, kv_head_ranks, pipeline_ends };
constexpr size_t kSharingKinds = 4;

enum class Init { normal, zeros, ones, uniform };  // uniform: within one over the root of the inputs, as PEFT's

// This rank's box of one Hugging Face tensor.
struct Part {
  TensorInfo tensor;
  Box box;
  int64_t padded_rows = 0;
  Sharing sharing = Sharing::nobody;
  Init init = Init::normal;
};

// A matrix or vector that layers compute with: parts stacked by rows, so that Q, K and V take one GEMM.
// Zeros pad each part to the same size on every tensor rank. Loading, reduction, clipping and saving all derive from
// this.
struct ParamSpec {
  std::vector<Part> parts;
  int64_t padded_columns = 1;
  bool trains = true;

  bool is_vector() const { return parts.front().tensor.shape.size() == 1; }
  std::vector<int64_t> shape() const {
    int64_t rows = 0;
    for (const Part& part : parts) rows += part.padded_rows;
    return is_vector() ? std::vector{rows} : std::vector{rows, padded_columns};
  }
};

using ParamId = size_t;

// Parameters that are gathered, used and released together.
struct UnitSpec {
  std::vector<ParamSpec> params;

  ParamId add(ParamSpec param) {
    params.push_back(std::move(param));
    return params.size() - 1;
  }
};

struct Param {
  Tensor value;
  Tensor grad;  // wide, and added to; undefined during a forward pass, and where the parameter is frozen
};

// A unit's tensors, by ParamId.
using Params = std::vector<Param>;

}  // namespace longhaul::nn
