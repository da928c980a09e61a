#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "longhaul/arch/experts_spec.hpp"

// In an adapter's file, the tensors of a layer's experts have other names and another order than longhaul gives them.
namespace longhaul::checkpoint {

// Until 0.18, PEFT took every stack of experts for [experts, inputs, outputs]. Where it is not, A and B trade places.
enum class PeftForm { until_0_18, from_0_19 };

// Of a version such as 0.19.1. Nothing if it is none.
std::optional<PeftForm> peft_form_of(const std::string& version);

// One such tensor.
struct ExpertTensor {
  using ReadBox = std::function<void(const Box& box, float* out)>;

  TensorInfo own;     // [experts * rows, columns]
  TensorInfo stored;  // without kAdapterPrefix
  int64_t experts = 0;
  int64_t expert_step = 0, row_step = 0, column_step = 0;  // among the stored values
  bool alternates = false;                                 // the rows of an expert's two halves, when stored

  void read(const ReadBox& read_stored, const Box& box, float* out) const;

  // Hands over all the stored values in order, in pieces.
  void write(const ReadBox& read_own, const std::function<void(std::span<const float>)>& append) const;
};

// Of a layer: the weights and biases, for where modules_to_save has them, and the adapters that the tuning gives.
std::vector<ExpertTensor> expert_tensors(const ExpertsSpec& experts, const Tuning& tuning, PeftForm form);

}  // namespace longhaul::checkpoint
