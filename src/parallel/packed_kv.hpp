#pragma once

#include <ATen/ops/cat.h>

#include "longhaul/kernels/kernels.hpp"

// Keys and values travel as one tensor [T,2K,D].
namespace longhaul::parallel {

using at::Tensor;
using kernels::Qkv;

inline Tensor pack_kv(const Qkv& qkv) { return at::cat({qkv.k, qkv.v}, 1); }

inline Qkv unpack_kv(const Tensor& q, const Tensor& kv) {
  const std::vector<Tensor> parts = kv.chunk(2, 1);
  return {q, parts[0], parts[1]};
}

}  // namespace longhaul::parallel
