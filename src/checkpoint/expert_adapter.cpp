#include "longhaul/checkpoint/expert_adapter.hpp"

#include <algorithm>
#include <sstream>
#include <utility>

#include "longhaul/base/text.hpp"

namespace longhaul::checkpoint {
namespace {

// Some experts whose stored values are consecutive, and how the rows of `own` lie among them.
struct Slab {
  Slab(const ExpertTensor& of, int64_t row) : tensor(of), height(of.own.shape[0] / of.experts) {
    const int64_t together = tensor.expert_step == 1 ? tensor.experts : 1;
    const auto part = [&](const Box& whole) {
      const int64_t rows = whole.rows * together / tensor.experts;
      return Box{.row = row / height / together * rows, .rows = rows, .columns = whole.columns};
    };
    own = part(tensor.own.whole());
    stored = part(tensor.stored.whole());
  }

  int64_t place(int64_t row, int64_t column) const {
    const int64_t expert = (row - own.row) / height, within = row % height, half = height / 2;
    const int64_t stored_row = tensor.alternates ? within % half * 2 + within / half : within;
    return expert * tensor.expert_step + stored_row * tensor.row_step + column * tensor.column_step;
  }

  const ExpertTensor& tensor;
  int64_t height;  // of one expert
  Box own, stored;
};

// transformers has [experts, outputs, inputs] or its transpose, under a name without .weight.
void add_weights(const ExpertsSpec& experts, const LinearSpec& stack, bool alternates,
                 std::vector<ExpertTensor>& tensors) {
  const int64_t count = experts.count, outputs = stack.outputs / count, inputs = stack.inputs;
  const bool flips = experts.is_transposed;
  tensors.push_back({.own = stack.weight(),
                     .stored = {stack.module, {count, flips ? inputs : outputs, flips ? outputs : inputs}},
                     .experts = count,
                     .expert_step = outputs * inputs,
                     .row_step = flips ? 1 : inputs,
                     .column_step = flips ? outputs : 1,
                     .alternates = alternates});
  if (!stack.bias) return;
  tensors.push_back({.own = {stack.module + ".bias", {stack.outputs}},
                     .stored = {stack.module + "_bias", {count, outputs}},
                     .experts = count,
                     .expert_step = outputs,
                     .row_step = 1,
                     .alternates = alternates});
}

// A is [experts, rank, size] and B is [size, rank, experts], each with its last or first two dimensions as one.
void add_adapter(const LinearSpec& stack, const std::string& wrapper, int64_t count, int64_t rank, bool trades_places,
                 bool alternates, std::vector<ExpertTensor>& tensors) {
  const int64_t outputs = stack.outputs / count;
  // Its rows count through the rank, and its columns through `size`.
  const auto stored_as = [&](bool is_a, int64_t size) {
    return is_a ? ExpertTensor{.stored = {str(wrapper, kLoraDown), {count * rank, size}},
                               .experts = count,
                               .expert_step = rank * size,
                               .row_step = size,
                               .column_step = 1}
                : ExpertTensor{.stored = {str(wrapper, kLoraUp), {size, rank * count}},
                               .experts = count,
                               .expert_step = 1,
                               .row_step = count,
                               .column_step = rank * count};
  };
  ExpertTensor down = stored_as(!trades_places, stack.inputs), up = stored_as(trades_places, outputs);
  down.own = {str(stack.module, kLoraDown), {count * rank, stack.inputs}};
  up.own = {str(stack.module, kLoraUp), {stack.outputs, rank}};
  std::swap(up.row_step, up.column_step);
  up.alternates = alternates;
  tensors.insert(tensors.end(), {down, up});
}

}  // namespace

std::optional<PeftForm> peft_form_of(const std::string& version) {
  std::istringstream in(version);
  int first = 0, second = 0;
  char dot = 0;
  if (!(in >> first >> dot >> second) || dot != '.') return std::nullopt;
  return std::pair(first, second) < std::pair(0, 19) ? PeftForm::until_0_18 : PeftForm::from_0_19;
}

void ExpertTensor::read(const ReadBox& read_stored, const Box& box, float* out) const {
  std::vector<float> values;
  for (int64_t row = box.row; row < box.row + box.rows;) {
    const Slab slab(*this, row);
    values.resize(slab.stored.size());
    read_stored(slab.stored, values.data());
    for (; row < std::min(box.row + box.rows, slab.own.row + slab.own.rows); ++row) {
      const int64_t first = slab.place(row, box.column);
      for (int64_t column = 0; column < box.columns; ++column) *out++ = values[first + column * column_step];
    }
  }
}

void ExpertTensor::write(const ReadBox& read_own, const std::function<void(std::span<const float>)>& append) const {
  std::vector<float> values, ordered;
  for (int64_t row = 0; row < own.shape[0];) {
    const Slab slab(*this, row);
    values.resize(slab.own.size());
    ordered.resize(values.size());
    read_own(slab.own, values.data());
    for (const float* next = values.data(); row < slab.own.row + slab.own.rows; ++row) {
      const int64_t first = slab.place(row, 0);
      for (int64_t column = 0; column < slab.own.columns; ++column) ordered[first + column * column_step] = *next++;
    }
    append(ordered);
  }
}

// PEFT wraps the experts' module once for each parameter, so the first one's wrapper is the second one's base layer.
std::vector<ExpertTensor> expert_tensors(const ExpertsSpec& experts, const Tuning& tuning, PeftForm form) {
  const LinearSpec gate_up = experts.gate_up(), down = experts.down();
  const bool flips = experts.is_transposed, trades_places = !flips && form == PeftForm::until_0_18;
  const bool adapts_down = tuning.adapts_experts(down.module);
  std::vector<ExpertTensor> tensors;
  add_weights(experts, gate_up, flips, tensors);
  add_weights(experts, down, false, tensors);
  if (tuning.adapts_experts(gate_up.module)) {
    const std::string wrapper = experts.module + (adapts_down ? ".base_layer" : "");
    add_adapter(gate_up, wrapper, experts.count, tuning.rank, trades_places, flips, tensors);
  }
  if (adapts_down) add_adapter(down, experts.module, experts.count, tuning.rank, trades_places, false, tensors);
  return tensors;
}

}  // namespace longhaul::checkpoint
