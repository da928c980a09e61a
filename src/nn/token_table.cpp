#include "longhaul/nn/token_table.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>

#include <algorithm>

#include "longhaul/base/text.hpp"

namespace longhaul::nn {
namespace {

constexpr ParamId kTable = 0, kAdapter = 1;

}  // namespace

TokenTable::TokenTable(const TensorInfo& table, const Share& rows, Sharing sharing, const Tuning& tuning)
    : rows_(rows) {
  const int64_t width = table.shape.at(1);
  const auto add = [&](const TensorInfo& tensor, const Share& share) {
    const Part part{
        .tensor = tensor, .box = {share.first, share.count, 0, width}, .padded_rows = share.padded, .sharing = sharing};
    unit_.add({.parts = {part}, .padded_columns = width});
  };
  add(table, rows);
  const std::vector<int64_t> tokens = tuning.tokens_of(table.name);
  if (tokens.empty()) return;

  // A token's row of the adapter is on the rank that has its row of the table.
  const auto begin = std::ranges::lower_bound(tokens, rows.first);
  const auto end = std::ranges::lower_bound(tokens, rows.first + rows.count);
  add({str(module_of(table.name), kTokenRows), {std::ssize(tokens), width}},
      {.first = begin - tokens.begin(), .count = end - begin, .padded = std::ssize(tokens)});
  for (auto token = begin; token != end; ++token) {
    if (token == begin || *token != *(token - 1) + 1) {
      stretches_.push_back({.in_table = *token - rows.first, .in_adapter = token - begin});
    }
    ++stretches_.back().count;
  }
}

Tensor TokenTable::weights(const Params& params) const {
  const Tensor table = params[kTable].value.narrow(0, 0, rows_.count);
  for (const auto& [in_table, in_adapter, count] : stretches_) {
    table.narrow(0, in_table, count).copy_(params[kAdapter].value.narrow(0, in_adapter, count));
  }
  return table;
}

void TokenTable::add_lookup_gradient(const Context& context, const Params& params, const Tensor& grad,
                                     const Tensor& tokens) const {
  const Tensor looked_up = tokens - rows_.first;
  if (params[kTable].grad.defined()) {
    context.kernels.embedding_backward(grad, looked_up, params[kTable].grad.narrow(0, 0, rows_.count));
  }
  if (stretches_.empty()) return;
  Tensor adapter_rows = tokens.new_full(tokens.sizes(), -1);
  for (const auto& [in_table, in_adapter, count] : stretches_) {
    const Tensor is_inside = (looked_up >= in_table).logical_and(looked_up < in_table + count);
    adapter_rows = (looked_up + (in_adapter - in_table)).where(is_inside, adapter_rows);
  }
  context.kernels.embedding_backward(grad, adapter_rows, params[kAdapter].grad);
}

void TokenTable::add_product_gradient(const Context& context, const Params& params, const Tensor& grad,
                                      const Tensor& input) const {
  if (params[kTable].grad.defined()) {
    context.kernels.add_weight_gradient(params[kTable].grad.narrow(0, 0, rows_.count), grad, input);
  }
  if (stretches_.empty()) return;
  std::vector<Tensor> columns;
  columns.reserve(stretches_.size());
  for (const Stretch& stretch : stretches_) columns.push_back(grad.narrow(1, stretch.in_table, stretch.count));
  const Tensor own = at::cat(columns, 1);
  context.kernels.add_weight_gradient(params[kAdapter].grad.narrow(0, 0, own.size(1)), own, input);
}

}  // namespace longhaul::nn
