#include "longhaul/nn/read_params.hpp"

#include <ATen/ops/empty.h>

#include "longhaul/kernels/kernels.hpp"

namespace longhaul::nn {

Params read_params(const UnitSpec& unit, const ReadPart& read, at::Device place, at::ScalarType type) {
  Params params;
  for (const ParamSpec& param : unit.params) {
    if (param.is_packed()) {
      params.emplace_back();
      continue;
    }
    const Tensor values = at::empty(param.shape(), at::kFloat);
    auto* next = values.data_ptr<float>();
    for (const Part& part : param.parts) {
      read(part, next);
      next += part.box.size();
    }
    params.push_back({.value = values.to(param.keeps_float32() ? kernels::wide(type) : type).to(place)});
  }
  return params;
}

}  // namespace longhaul::nn
