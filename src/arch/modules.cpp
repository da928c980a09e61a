#include "longhaul/arch/modules.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "longhaul/base/hash.hpp"

namespace longhaul {
namespace {

std::vector<Part> bias_parts(const LinearSpec& linear, std::vector<Part> parts) {
  for (Part& part : parts) {
    part.tensor = {linear.module + ".bias", {linear.outputs}};
    part.role = TensorRole::bias;
    part.box.columns = 1;
    part.init = Init::zeros;
  }
  return parts;
}

std::vector<Part> weight_parts(const TensorInfo& weight, TensorRole role, const std::vector<HeldRows>& held) {
  std::vector<Part> parts;
  parts.reserve(held.size());
  for (const auto& [rows, sharing] : held) {
    parts.push_back({.tensor = weight,
                     .role = role,
                     .box = {rows.first, rows.count, 0, weight.whole().columns},
                     .padded_rows = rows.padded,
                     .sharing = sharing});
  }
  return parts;
}

}  // namespace

std::vector<HeldRows> rows_of(const std::vector<OutputGroup>& groups) {
  std::vector<HeldRows> held;
  held.reserve(groups.size());
  int64_t first = 0;
  for (const auto& [size, share, sharing] : groups) {
    held.push_back(
        {.rows = {.first = first + share.first, .count = share.count, .padded = share.padded}, .sharing = sharing});
    first += size;
  }
  return held;
}

OutputGroup UnitBuilder::own_heads(int64_t heads, int64_t size) const {
  const Share own = kv_share_of(heads, tensor_.rank, tensor_.size);
  const int copies = tensor_.size / static_cast<int>(heads);
  return {.size = heads * size,
          .share = {.first = own.first * size, .count = own.count * size, .padded = own.padded * size},
          .sharing = copies > 1 ? Sharing{.holders = Sharing::kv_head_ranks, .copies = copies} : Sharing{}};
}

ParamId UnitBuilder::add(std::vector<Part> parts, int64_t padded_columns) {
  const bool trains = tuning_.trains(parts.front());
  unit_.params.push_back({.parts = std::move(parts), .padded_columns = padded_columns, .trains = trains});
  return unit_.params.size() - 1;
}

ParamId UnitBuilder::shared_vector(const std::string& name, int64_t size, TensorRole role, Init init) {
  return add({{.tensor = {name, {size}},
               .role = role,
               .box = {0, size, 0, 1},
               .padded_rows = size,
               .sharing = kEveryTensorRank,
               .init = init}});
}

void UnitBuilder::adapt(const LinearSpec& linear, const std::vector<Part>& weight, int64_t first_output,
                        LinearParams& params) {
  if (!tuning_.adapts(linear.module)) return;
  const int64_t rank = tuning_.rank;
  const Box& inputs = weight.front().box;
  const Part down{.tensor = {linear.module + std::string(kLoraDown), {rank, linear.inputs}},
                  .role = TensorRole::adapter,
                  .box = {0, rank, inputs.column, inputs.columns},
                  .padded_rows = rank,
                  .sharing = params.is_partial ? Sharing{} : kEveryTensorRank,
                  .init = Init::uniform};
  std::vector<Part> up;
  up.reserve(weight.size());
  for (const Part& part : weight) {
    up.push_back({.tensor = {linear.module + std::string(kLoraUp), {linear.outputs, rank}},
                  .role = TensorRole::adapter,
                  .box = {part.box.row, part.box.rows, 0, rank},
                  .padded_rows = part.padded_rows,
                  .sharing = params.is_partial ? kEveryTensorRank : part.sharing,
                  .init = Init::zeros});
  }
  const ParamId downs = params.adapters.empty() ? add({down}, params.inputs) : params.adapters.front().down;
  if (!params.adapters.empty()) unit_.params[downs].parts.push_back(down);
  params.adapters.push_back({.first_output = first_output,
                             .outputs = params.outputs - first_output,
                             .down = downs,
                             .up = add(std::move(up), rank),
                             .scale = tuning_.scale(),
                             .dropout = tuning_.dropout,
                             .dropout_key = hash64(linear.module),
                             .first_input = inputs.column});
}

LinearParams UnitBuilder::split_outputs(const std::vector<LinearSpec>& linears,
                                        const std::vector<OutputGroup>& groups) {
  std::vector<std::vector<HeldRows>> rows;
  rows.reserve(linears.size());
  size_t next_group = 0;
  for (const LinearSpec& linear : linears) {
    std::vector<OutputGroup> own;
    for (int64_t row = 0; row < linear.outputs; row += own.back().size) own.push_back(groups.at(next_group++));
    rows.push_back(rows_of(own));
  }
  return pick_outputs(linears, rows);
}

LinearParams UnitBuilder::pick_outputs(const std::vector<LinearSpec>& linears,
                                       const std::vector<std::vector<HeldRows>>& rows) {
  LinearParams params{.inputs = linears.front().inputs};
  const auto append = [&](ParamId id, const std::vector<Part>& more) {
    unit_.params[id].parts.insert(unit_.params[id].parts.end(), more.begin(), more.end());
  };
  std::array<bool, 3> last_kind{};
  for (size_t index = 0; index < linears.size(); ++index) {
    const LinearSpec& linear = linears[index];
    const int64_t first_output = params.outputs;
    const std::vector<Part> weight = weight_parts(linear.weight(), TensorRole::linear, rows.at(index));
    for (const Part& part : weight) params.outputs += part.padded_rows;
    const std::array kind{tuning_.trains(linear.weight().name), linear.bias,
                          linear.bias && tuning_.trains(linear.module + ".bias")};
    if (params.products.empty() || kind != last_kind) {
      params.products.push_back({.first_output = first_output, .weight = add(weight, linear.inputs)});
      if (linear.bias) params.products.back().bias = add(bias_parts(linear, weight));
    } else {
      append(params.products.back().weight, weight);
      if (linear.bias) append(*params.products.back().bias, bias_parts(linear, weight));
    }
    last_kind = kind;
    params.products.back().outputs += params.outputs - first_output;
    adapt(linear, weight, first_output, params);
  }
  return params;
}

ParamId UnitBuilder::convolution(const ConvolutionSpec& convolution, const std::vector<OutputGroup>& channels) {
  std::vector<Part> parts = weight_parts(convolution.weight(), TensorRole::convolution, rows_of(channels));
  for (Part& part : parts) part.init = Init::uniform;
  return add(std::move(parts), convolution.taps);
}

ParamId UnitBuilder::rates(const std::string& name, int64_t heads, Init init) {
  std::vector<Part> parts = weight_parts({name, {heads}}, TensorRole::rate, {{.rows = own_share(heads)}});
  parts.front().init = init;
  parts.front().keeps_float32 = true;
  return add(std::move(parts), 2);
}

ParamId UnitBuilder::head_biases(const std::string& name, int64_t heads) {
  return add(weight_parts({name, {heads}}, TensorRole::bias, {{.rows = own_share(heads)}}));
}

LinearParams UnitBuilder::split_inputs(const LinearSpec& linear, const Share& columns) {
  const Part weight{.tensor = linear.weight(),
                    .box = {0, linear.outputs, columns.first, columns.count},
                    .padded_rows = linear.outputs};
  LinearParams params{.inputs = columns.padded, .outputs = linear.outputs, .is_partial = true};
  params.products.push_back({.outputs = linear.outputs, .weight = add({weight}, columns.padded)});
  if (linear.bias) {
    params.products.back().bias = shared_vector(linear.module + ".bias", linear.outputs, TensorRole::bias, Init::zeros);
  }
  adapt(linear, {weight}, 0, params);
  return params;
}

LinearParams UnitBuilder::whole(const LinearSpec& linear) {
  return split_outputs({linear}, {{linear.outputs, share_of(linear.outputs, 0, 1), kEveryTensorRank}});
}

LinearParams UnitBuilder::router(const LinearSpec& linear) {
  LinearParams params = whole(linear);
  unit_.params[params.products.front().weight].parts.front().role = TensorRole::router;
  params.allows_fp8 = false;
  return params;
}

LinearParams UnitBuilder::experts(const LinearSpec& stack, int64_t count, int64_t chosen) {
  const Share own = own_experts(count);
  const int64_t first = count / experts_.size * experts_.rank + own.first, outputs = stack.outputs / count;
  const auto add_stack = [&](TensorInfo tensor, TensorRole role, Init init) {
    const int64_t height = tensor.whole().rows / count, columns = tensor.whole().columns;
    const ParamId id = add({{.tensor = std::move(tensor),
                             .role = role,
                             .box = {first * height, own.count * height, 0, columns},
                             .padded_rows = own.padded * height,
                             .init = init}},
                           columns);
    unit_.params[id].owners = Owners::experts;
    unit_.params[id].active_share = static_cast<double>(chosen) / static_cast<double>(count);
    return id;
  };
  LinearParams params{.inputs = stack.inputs, .outputs = outputs};
  params.products.push_back(
      {.outputs = outputs, .weight = add_stack(stack.weight(), TensorRole::expert, Init::normal)});
  if (stack.bias) {
    params.products.back().bias = add_stack({stack.module + ".bias", {stack.outputs}}, TensorRole::bias, Init::zeros);
  }
  if (!tuning_.adapts_experts(stack.module)) return params;
  const TensorInfo down{stack.module + std::string(kLoraDown), {count * tuning_.rank, stack.inputs}};
  const TensorInfo up{stack.module + std::string(kLoraUp), {stack.outputs, tuning_.rank}};
  params.adapters.push_back({.outputs = outputs,
                             .down = add_stack(down, TensorRole::adapter, Init::uniform),
                             .up = add_stack(up, TensorRole::adapter, Init::zeros),
                             .scale = tuning_.scale()});
  return params;
}

NormParams UnitBuilder::norm(const NormSpec& norm) {
  const Init init = norm.weight_offset == 0 ? Init::ones : Init::zeros;
  return {.weight = shared_vector(norm.module + ".weight", norm.size, TensorRole::norm, init),
          .epsilon = norm.epsilon,
          .weight_offset = norm.weight_offset};
}

std::optional<NormParams> UnitBuilder::norm(const std::optional<NormSpec>& spec) {
  return spec ? std::optional(norm(*spec)) : std::nullopt;
}

ParamId UnitBuilder::scalar_buffer(const std::string& name) {
  return shared_vector(name, 1, TensorRole::buffer, Init::ones);
}

ParamId UnitBuilder::float32_buffer(const std::string& name, int64_t size) {
  const ParamId id = shared_vector(name, size, TensorRole::buffer, Init::zeros);
  unit_.params[id].parts.front().keeps_float32 = true;
  unit_.params[id].padded_columns = 2;
  return id;
}

TableParams UnitBuilder::table(const TableSpec& table, Sharing sharing) {
  const auto add_rows = [&](TensorInfo tensor, TensorRole role, const Share& share) {
    return add({{.tensor = std::move(tensor),
                 .role = role,
                 .box = {share.first, share.count, 0, table.columns},
                 .padded_rows = share.padded,
                 .sharing = sharing}},
               table.columns);
  };
  const Share rows = own_share(table.rows);
  TableParams params{.weight = add_rows(table.weight(), TensorRole::table, rows), .rows = rows};
  const std::vector<int64_t> tokens = tuning_.tokens_of(table.weight().name);
  if (tokens.empty()) return params;

  // A token's row of the adapter is on the rank that has its row of the table.
  const auto begin = std::ranges::lower_bound(tokens, rows.first);
  const auto end = std::ranges::lower_bound(tokens, rows.first + rows.count);
  params.adapter =
      add_rows({table.module + std::string(kTokenRows), {std::ssize(tokens), table.columns}}, TensorRole::adapter,
               {.first = begin - tokens.begin(), .count = end - begin, .padded = std::ssize(tokens)});
  for (auto token = begin; token != end; ++token) {
    if (token == begin || *token != *(token - 1) + 1) {
      params.stretches.push_back({.in_table = *token - rows.first, .in_adapter = token - begin});
    }
    ++params.stretches.back().count;
  }
  return params;
}

}  // namespace longhaul
