#include <algorithm>
#include <utility>

#include "longhaul/base/error.hpp"
#include "longhaul/checkpoint/adapter.hpp"

namespace longhaul::checkpoint {

AdapterMerge::AdapterMerge(Tuning tuning, const std::vector<TensorInfo>& tensors, ReadTensor read_adapter)
    : tuning_(std::move(tuning)), read_(std::move(read_adapter)) {
  std::map<std::string, std::vector<int64_t>> shapes;
  for (const TensorInfo& tensor : tensors) shapes[tensor.name] = tensor.shape;
  for (const TensorInfo& tensor : tensors) {
    if (!is_adapter_tensor(tensor.name)) continue;
    const std::string module = module_of(tensor.name), weight = module + ".weight";
    const std::vector<int64_t>& shape = shapes[weight];
    const auto has = [&](std::string_view ending, int64_t rows, int64_t columns) {
      return shapes[str(module, ending)] == std::vector{rows, columns};
    };
    bool fits = shape.size() == 2;
    if (is_lora_tensor(tensor.name)) {
      const std::vector<int64_t>& down = shapes[str(module, kLoraDown)];
      const int64_t experts = tuning_.adapts_experts(module) && !down.empty() ? down[0] / tuning_.rank : 1;
      fits = fits && experts > 0 && shape[0] % experts == 0 && has(kLoraUp, shape[0], tuning_.rank) &&
             has(kLoraDown, experts * tuning_.rank, shape[1]);
      changes_[weight].has_product = true;
      if (fits) changes_[weight].height = shape[0] / experts;
    } else {
      const std::vector<int64_t>& tokens = tuning_.trained_tokens[module];
      fits = fits && has(kTokenRows, std::ssize(tokens), shape[1]) &&
             std::ranges::all_of(tokens, [&](int64_t token) { return token >= 0 && token < shape[0]; });
      changes_[weight].has_rows = true;
    }
    if (!fits) refuse("the adapter's ", tensor.name, " does not fit a weight of this model; is it the adapter's base?");
  }
}

void AdapterMerge::apply(const std::string& weight, const Box& box, float* values) const {
  const auto found = changes_.find(weight);
  if (found == changes_.end()) return;
  if (found->second.has_rows) replace_rows(module_of(weight), box, values);
  if (found->second.has_product) add_product(module_of(weight), found->second.height, box, values);
}

void AdapterMerge::add_product(const std::string& module, int64_t height, const Box& box, float* values) const {
  if (box.size() == 0) return;
  const int64_t rank = tuning_.rank, first = box.row / height, experts = (box.row + box.rows - 1) / height + 1 - first;
  std::vector<float> up(box.rows * rank), down(experts * rank * box.columns), change(box.columns);
  read_(str(module, kLoraUp), {box.row, box.rows, 0, rank}, up.data());
  read_(str(module, kLoraDown), {first * rank, experts * rank, box.column, box.columns}, down.data());
  const auto scale = static_cast<float>(tuning_.scale());
  for (int64_t row = 0; row < box.rows; ++row) {
    std::ranges::fill(change, 0.0F);
    const float* own_down = down.data() + ((box.row + row) / height - first) * rank * box.columns;
    for (int64_t inner = 0; inner < rank; ++inner) {
      const float factor = up[row * rank + inner];
      for (int64_t column = 0; column < box.columns; ++column)
        change[column] += factor * own_down[inner * box.columns + column];
    }
    for (int64_t column = 0; column < box.columns; ++column) *values++ += scale * change[column];
  }
}

void AdapterMerge::replace_rows(const std::string& module, const Box& box, float* values) const {
  const std::vector<int64_t>& tokens = tuning_.trained_tokens.at(module);
  for (int64_t index = 0; index < std::ssize(tokens); ++index) {
    const int64_t row = tokens[index] - box.row;
    if (row < 0 || row >= box.rows) continue;
    read_(str(module, kTokenRows), {index, 1, box.column, box.columns}, values + row * box.columns);
  }
}

}  // namespace longhaul::checkpoint
