#include "longhaul/plan/trained_share.hpp"

#include "longhaul/arch/stage_params.hpp"
#include "longhaul/plan/batch.hpp"

namespace longhaul {

TrainedShare trained_share(const ModelSpec& model, const Tuning& tuning) {
  const StageParams whole(model, whole_model(model), {}, tuning);
  TrainedShare share{.trains_head = whole.units[whole.head_unit].params[whole.head_table.weight].trains};
  for (size_t unit = 0; unit < whole.units.size(); ++unit) {
    const bool is_layer = unit >= whole.first_layer_unit && unit < whole.norm_unit;
    for (const ParamSpec& param : whole.units[unit].params) {
      for (const Part& part : param.parts) share.total += param.trains ? part.box.size() : 0;
      if (!is_layer || param.role() == TensorRole::buffer) continue;
      if (param.role() == TensorRole::adapter) {
        share.adapters += param.trains ? param.active_size() : 0;
      } else {
        share.frozen_in_layers += param.trains ? 0 : param.active_size();
      }
    }
  }
  return share;
}

int64_t active_parameters(const ModelSpec& model) {
  const StageParams whole(model, whole_model(model), {});
  int64_t count = model.parameters();
  for (const UnitSpec& unit : whole.units) {
    for (const ParamSpec& param : unit.params) count -= param.size() - param.active_size();
  }
  return count;
}

double tuned_flops(const ModelSpec& model, const TrainedShare& share, const RowSize& size) {
  return model_flops(model, size) - (share.trains_head ? 0 : head_flops(model, size) / 3) +
         static_cast<double>(size.tokens) * static_cast<double>(6 * share.adapters - 2 * share.frozen_in_layers);
}

}  // namespace longhaul
