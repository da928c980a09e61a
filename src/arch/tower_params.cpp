#include "longhaul/arch/tower_params.hpp"

#include <algorithm>
#include <utility>

namespace longhaul {
namespace {

// Adds whole modules to a unit.
class TowerUnit {
 public:
  TowerUnit(UnitSpec& unit, const Tuning& tuning) : unit_(unit), tuning_(tuning) {}

  ParamId tensor(const TensorInfo& info, TensorRole role, Init init = Init::normal) {
    const Box box = info.whole();
    const Part part{
        .tensor = info, .role = role, .box = box, .padded_rows = box.rows, .sharing = kEveryTensorRank, .init = init};
    unit_.params.push_back({.parts = {part}, .padded_columns = box.columns, .trains = tuning_.trains(part)});
    return unit_.params.size() - 1;
  }

  ParamId bias(const std::string& module, int64_t size) {
    return tensor({.name = module + ".bias", .shape = {size}}, TensorRole::bias, Init::zeros);
  }

  LayerNormParams norm(const LayerNormSpec& spec) {
    return {.weight = tensor({.name = spec.module + ".weight", .shape = {spec.size}}, TensorRole::norm, Init::ones),
            .bias = bias(spec.module, spec.size),
            .size = spec.size,
            .epsilon = spec.epsilon};
  }

  LinearParams linears(const std::vector<LinearSpec>& specs) {
    std::vector<OutputGroup> groups;
    groups.reserve(specs.size());
    for (const LinearSpec& spec : specs) {
      groups.push_back({.size = spec.outputs, .share = share_of(spec.outputs, 0, 1), .sharing = kEveryTensorRank});
    }
    return UnitBuilder(unit_, {}, tuning_).split_outputs(specs, groups);
  }

 private:
  UnitSpec& unit_;
  const Tuning& tuning_;
};

// The convolution's kernel is as large as its step, so it is a linear map of each patch.
LinearParams patch_projection(const TowerSpec& tower, TowerUnit& unit) {
  std::vector<int64_t> shape{tower.width, 3, tower.pictures.patch, tower.pictures.patch};
  if (tower.frames > 0) shape.insert(shape.begin() + 2, tower.frames);
  const ParamId weight = unit.tensor({.name = tower.patch_module + ".weight", .shape = shape}, TensorRole::convolution);
  return {.products = {{.outputs = tower.width, .weight = weight, .bias = unit.bias(tower.patch_module, tower.width)}},
          .inputs = tower.patch_values(),
          .outputs = tower.width};
}

}  // namespace

TowerParams::TowerParams(const TowerSpec& tower, const Tuning& tuning) {
  const auto new_unit = [&] { return TowerUnit(units.emplace_back(), tuning); };
  TowerUnit stem = new_unit();
  projection = patch_projection(tower, stem);
  positions = stem.tensor(tower.positions.weight(), TensorRole::table);
  for (const TowerBlockSpec& block : tower.blocks) {
    TowerUnit unit = new_unit();
    blocks.push_back({.attention_norm = unit.norm(block.attention_norm),
                      .inputs = unit.linears(block.inputs),
                      .output = unit.linears({block.output}),
                      .mlp_norm = unit.norm(block.mlp_norm),
                      .up = unit.linears({block.up}),
                      .down = unit.linears({block.down})});
  }
  if (tower.last_norm) last_norm = new_unit().norm(*tower.last_norm);
  first_aligner_unit = units.size();
  for (const AlignerSpec& aligner : tower.aligners) {
    TowerUnit unit = new_unit();
    Aligner& held = aligners.emplace_back();
    if (aligner.norm) held.norm = unit.norm(*aligner.norm);
    if (aligner.inner) held.inner = unit.linears({*aligner.inner});
    held.output = unit.linears({aligner.output});
  }
  first_held = tower.encoder.is_held ? 0 : first_aligner_unit;
  end_held = tower.aligner.is_held ? units.size() : first_aligner_unit;
  const auto trains = [&](size_t unit) {
    return is_held(unit) && std::ranges::any_of(units[unit].params, &ParamSpec::trains);
  };
  while (first_trained < units.size() && !trains(first_trained)) ++first_trained;
}

}  // namespace longhaul
