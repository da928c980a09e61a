#include "kernels/cuda/call.hpp"
#include "kernels/cuda/cuda_kernels.hpp"
#include "kernels/cuda/lora_jobs.hpp"
#include "kernels/dropout_mask.hpp"

namespace longhaul::kernels::nvidia {
namespace {

// Without masks, each pass is one of cuBLAS's products.
bool gains_by_fusing(const std::vector<Dropout>& masks, const Tensor& down) {
  const int64_t count = std::ssize(masks);
  return count > 0 && count <= kMostAdapters && down.size(0) <= count * kHighestFusedRank;
}

// `outer` is the input or its gradient.
Adapters adapters_of(const Call& call, const std::vector<Dropout>& masks, const Tensor& outer, const Tensor& down) {
  Adapters all{.element = call.element(),
               .tokens = outer.size(0),
               .channels = outer.size(1),
               .first_column = masks.front().first_column,
               .count = static_cast<int>(masks.size()),
               .rank = static_cast<int>(down.size(0) / std::ssize(masks)),
               .token_keys = call.typed<int64_t>(masks.front().token_keys, outer.size(0)),
               .keys = {},
               .threshold = dropout_threshold(masks.front().probability)};
  for (int index = 0; index < all.count; ++index) all.keys[index] = masks[index].key;
  return all;
}

int64_t inner_values(const Adapters& all) { return all.tokens * all.count * all.rank; }
int64_t down_values(const Adapters& all) { return all.channels * all.count * all.rank; }

}  // namespace

void CudaKernels::lora_inner(const Tensor& inner, const Tensor& input, const Tensor& down,
                             const std::vector<Dropout>& masks, double scale) const {
  if (!fuses(input) || !gains_by_fusing(masks, down)) {
    return ReferenceKernels::lora_inner(inner, input, down, masks, scale);
  }
  const Call call(gpu_, "lora_inner", input);
  const Adapters all = adapters_of(call, masks, input, down);
  call.run(LoraInner{.adapters = all,
                     .input = call.values(input, input.numel()),
                     .down = call.values(down, down_values(all)),
                     .scale = static_cast<float>(scale),
                     .inner = call.values(inner, inner_values(all))});
}

void CudaKernels::lora_input_gradient(const Tensor& grad_input, const Tensor& grad_inner, const Tensor& down,
                                      const std::vector<Dropout>& masks, bool add) const {
  if (!fuses(grad_input) || !gains_by_fusing(masks, down)) {
    return ReferenceKernels::lora_input_gradient(grad_input, grad_inner, down, masks, add);
  }
  const Call call(gpu_, "lora_input_gradient", grad_input);
  const Adapters all = adapters_of(call, masks, grad_input, down);
  call.run(LoraInputGradient{.adapters = all,
                             .grad_inner = call.values(grad_inner, inner_values(all)),
                             .down = call.values(down, down_values(all)),
                             .grad_input = call.values(grad_input, grad_input.numel()),
                             .add = add});
}

void CudaKernels::add_lora_down_gradient(const Tensor& grad_down, const Tensor& grad_inner, const Tensor& input,
                                         const std::vector<Dropout>& masks) const {
  if (!fuses(input) || !gains_by_fusing(masks, grad_down)) {
    return ReferenceKernels::add_lora_down_gradient(grad_down, grad_inner, input, masks);
  }
  const Call call(gpu_, "add_lora_down_gradient", input);
  const Adapters all = adapters_of(call, masks, input, grad_down);
  call.run(LoraDownGradient{.adapters = all,
                            .grad_inner = call.values(grad_inner, inner_values(all)),
                            .input = call.values(input, input.numel()),
                            .grad_down = call.typed<float>(grad_down, down_values(all))});
}

}  // namespace longhaul::kernels::nvidia
