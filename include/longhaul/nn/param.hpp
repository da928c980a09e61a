#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

#include "longhaul/arch/params.hpp"

namespace longhaul::nn {

using at::Tensor;

struct Param {
  Tensor value;
  Tensor grad;  // wide, and added to; undefined during a forward pass, and where the parameter is frozen
};

// A unit's tensors, by ParamId.
using Params = std::vector<Param>;

}  // namespace longhaul::nn
