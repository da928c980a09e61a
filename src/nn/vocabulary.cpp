#include "longhaul/nn/vocabulary.hpp"

#include <ATen/TensorOperators.h>

#include <utility>

#include "longhaul/base/arithmetic.hpp"

namespace longhaul::nn {

Embedding::Embedding(EmbeddingSpec spec, const TableParams& table) : spec_(std::move(spec)), table_(table) {}

double Embedding::scale(at::ScalarType type) const {
  const auto single = static_cast<float>(spec_.scale);
  return spec_.rounds_scale && type == at::kBFloat16 ? static_cast<float>(at::BFloat16(single)) : spec_.scale;
}

Tensor Embedding::forward(const Context& context, const Params& table) const {
  const Tensor wanted = context.batch.tokens - table_.rows().first, held = wanted.clamp(0, table_.rows().count - 1);
  const Tensor rows = context.split.scatter_sum(
      table_.weights(table).index_select(0, held).masked_fill_((held != wanted).unsqueeze(1), 0));
  return spec_.scale == 1 ? rows : rows.mul_(scale(rows.scalar_type()));
}

void Embedding::backward(const Context& context, const Params& table, const Tensor& grad) const {
  if (!table_.trains(table)) return;
  const Tensor& tokens = context.batch.tokens;
  table_.add_lookup_gradient(context, table,
                             context.split.gather(spec_.scale == 1 ? grad : grad * scale(grad.scalar_type())),
                             tokens.masked_fill(tokens == spec_.padding_token, -1));
}

LossHead::LossHead(const HeadSpec& spec, const NormParams& norm, const TableParams& table)
    : norm_(norm), table_(table), scale_(spec.scale), cap_(spec.cap) {}

Tensor LossHead::scaled_input(const Context& context, const Params& norm_params, const Tensor& input) const {
  const Tensor normed = norm_.forward(context, norm_params, input).normed;
  return context.split.gather(scale_ == 1 ? normed : normed.mul_(scale_));
}

Tensor LossHead::own_logits(const Context& context, const Tensor& weights, const Tensor& normed) const {
  // cuBLAS has its fast kernels only for rows that start at multiples of 16 bytes.
  const int64_t tokens = table_.rows().count;
  Tensor scores = normed.new_empty({normed.size(0), round_up(tokens, 8)}).narrow(1, 0, tokens);
  context.kernels.multiply(scores, normed, weights.t(), 1, false);
  return scores;
}

Tensor LossHead::logits(const Context& context, const Params& norm_params, const Params& table,
                        const Tensor& input) const {
  const Tensor scores = own_logits(context, table_.weights(table), scaled_input(context, norm_params, input));
  return cap_ == 0 ? scores : scores.to(kernels::wide(scores.scalar_type())).div_(cap_).tanh_().mul_(cap_);
}

}  // namespace longhaul::nn
