#include "longhaul/nn/token_table.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>

namespace longhaul::nn {

Tensor TokenTable::weights(const Params& params) const {
  const Tensor table = params[held_.weight].value.narrow(0, 0, held_.rows.count);
  for (const auto& [in_table, in_adapter, count] : held_.stretches) {
    table.narrow(0, in_table, count).copy_(params[*held_.adapter].value.narrow(0, in_adapter, count));
  }
  return table;
}

void TokenTable::add_lookup_gradient(const Context& context, const Params& params, const Tensor& grad,
                                     const Tensor& tokens) const {
  const Tensor looked_up = tokens - held_.rows.first;
  if (params[held_.weight].grad.defined()) {
    context.kernels.embedding_backward(grad, looked_up, params[held_.weight].grad.narrow(0, 0, held_.rows.count));
  }
  if (held_.stretches.empty()) return;
  Tensor adapter_rows = tokens.new_full(tokens.sizes(), -1);
  for (const auto& [in_table, in_adapter, count] : held_.stretches) {
    const Tensor is_inside = (looked_up >= in_table).logical_and(looked_up < in_table + count);
    adapter_rows = (looked_up + (in_adapter - in_table)).where(is_inside, adapter_rows);
  }
  context.kernels.embedding_backward(grad, adapter_rows, params[*held_.adapter].grad);
}

void TokenTable::add_product_gradient(const Context& context, const Params& params, const Tensor& grad,
                                      const Tensor& input) const {
  if (params[held_.weight].grad.defined()) {
    context.kernels.add_weight_gradient(params[held_.weight].grad.narrow(0, 0, held_.rows.count), grad, input);
  }
  if (held_.stretches.empty()) return;
  std::vector<Tensor> columns;
  columns.reserve(held_.stretches.size());
  for (const TableParams::Stretch& stretch : held_.stretches)
    columns.push_back(grad.narrow(1, stretch.in_table, stretch.count));
  const Tensor own = at::cat(columns, 1);
  context.kernels.add_weight_gradient(params[*held_.adapter].grad.narrow(0, 0, own.size(1)), own, input);
}

}  // namespace longhaul::nn
