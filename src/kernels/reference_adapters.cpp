// These are made of the other kernels, so a device that has those fused gains here too.
#include "longhaul/kernels/reference.hpp"

namespace longhaul::kernels {
namespace {

// Calls visit(mask, its columns of `inner`, its rows of `down`). Without masks the adapters count as one.
template <class Visit>
void for_each_adapter(const std::vector<Dropout>& masks, const Tensor& inner, const Tensor& down, Visit visit) {
  if (masks.empty()) return visit(nullptr, inner, down);
  const int64_t rank = down.size(0) / std::ssize(masks);
  for (int64_t index = 0; index < std::ssize(masks); ++index) {
    visit(&masks[index], inner.narrow(1, index * rank, rank), down.narrow(0, index * rank, rank));
  }
}

}  // namespace

void ReferenceKernels::lora_inner(const Tensor& inner, const Tensor& input, const Tensor& down,
                                  const std::vector<Dropout>& masks, double scale) const {
  for_each_adapter(masks, inner, down, [&](const Dropout* mask, const Tensor& own, const Tensor& rows) {
    multiply(own, mask != nullptr ? dropout(input, *mask, {}) : input, rows.t(), scale, false);
  });
}

void ReferenceKernels::lora_input_gradient(const Tensor& grad_input, const Tensor& grad_inner, const Tensor& down,
                                           const std::vector<Dropout>& masks, bool add) const {
  if (masks.empty()) return multiply(grad_input, grad_inner, down, 1, add);
  if (!add) grad_input.zero_();
  const Tensor unmasked = grad_input.new_empty(grad_input.sizes());
  for_each_adapter(masks, grad_inner, down, [&](const Dropout* mask, const Tensor& own, const Tensor& rows) {
    multiply(unmasked, own, rows, 1, false);
    dropout(unmasked, *mask, grad_input);
  });
}

void ReferenceKernels::add_lora_down_gradient(const Tensor& grad_down, const Tensor& grad_inner, const Tensor& input,
                                              const std::vector<Dropout>& masks) const {
  for_each_adapter(masks, grad_inner, grad_down, [&](const Dropout* mask, const Tensor& own, const Tensor& rows) {
    add_weight_gradient(rows, own, mask != nullptr ? dropout(input, *mask, {}) : input);
  });
}

}  // namespace longhaul::kernels
