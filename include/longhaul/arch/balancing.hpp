#pragma once

#include "longhaul/arch/model_spec.hpp"

namespace longhaul {

// The weight of the experts' balancing loss, which is a mean over the layers: router_aux_loss_coef, or what
// moe_aux_loss_coeff comes to. Megatron sums over the layers, and divides by the experts that a token chooses.
inline double balancing_weight(const RunConfig& run, const ModelSpec& model) {
  double weight = run.router_aux_loss_coef;
  for (const BlockSpec& block : model.blocks) {
    if (const auto* experts = block.find<ExpertsSpec>()) {
      weight += run.moe_aux_loss_coeff / static_cast<double>(experts->chosen);
    }
  }
  return weight;
}

}  // namespace longhaul
