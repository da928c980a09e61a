#pragma once

#include <ATen/ops/empty.h>
#include <c10/core/DeviceGuard.h>

#include <cstdint>
#include <vector>

#include "longhaul/base/error.hpp"

#include "kernels/cuda/gpu.hpp"
#include "kernels/cuda/launches.hpp"

namespace longhaul::kernels::nvidia {

// Turns the tensors of one call into pointers. A kernel trusts those, so each tensor is checked here.
// The pointer of an undefined tensor is null.
class Call {
 public:
  Call(const Gpu& gpu, const char* name, const Tensor& typical)
      : gpu_(gpu), name_(name), options_(typical.options()), guard_(gpu.place) {}

  Element element() const { return type() == at::kBFloat16 ? Element::bfloat16 : Element::float32; }
  Tensor empty(at::IntArrayRef shape) const { return at::empty(shape, options_); }
  Tensor empty_floats(at::IntArrayRef shape) const { return at::empty(shape, options_.dtype(at::kFloat)); }

  void* values(const Tensor& tensor, int64_t count) const { return pointer(tensor, type(), count); }

  template <class T>
  T* typed(const Tensor& tensor, int64_t count) const {
    return static_cast<T*>(pointer(tensor, c10::CppTypeToScalarType<T>::value, count));
  }

  Heads heads(const Tensor& tensor, at::IntArrayRef shape) const {
    if (!tensor.defined()) return {};
    require(tensor, type(), tensor.sizes() == shape && (shape[0] == 0 || tensor[0].is_contiguous()), shape);
    return {tensor.data_ptr(), tensor.stride(0)};
  }

  // Scratch memory is freed before the kernel has run, which the caching allocator allows within one stream.
  template <class Job>
  void run(const Job& job) const {
    std::vector<Tensor> kept;
    const auto scratch = [&](int64_t bytes) {
      return kept.emplace_back(at::empty({bytes}, options_.dtype(at::kByte))).data_ptr();
    };
    enqueue(Queue{gpu_.current_stream(), gpu_.multiprocessors, scratch}, job);
  }

 private:
  at::ScalarType type() const { return options_.dtype().toScalarType(); }

  void* pointer(const Tensor& tensor, at::ScalarType wanted, int64_t count) const {
    if (!tensor.defined()) return nullptr;
    require(tensor, wanted, tensor.is_contiguous() && tensor.numel() == count, count);
    return tensor.data_ptr();
  }

  void require(const Tensor& tensor, at::ScalarType wanted, bool laid_out, at::IntArrayRef shape) const {
    if (laid_out && tensor.scalar_type() == wanted && tensor.device() == gpu_.place) return;
    fail(name_, " needs ", shape, " contiguous ", wanted, " values on ", gpu_.place, ", but got ", tensor.sizes(),
         " with strides ", tensor.strides(), " of ", tensor.scalar_type(), " on ", tensor.device());
  }

  const Gpu& gpu_;
  const char* name_;
  at::TensorOptions options_;
  c10::DeviceGuard guard_;
};

}  // namespace longhaul::kernels::nvidia
