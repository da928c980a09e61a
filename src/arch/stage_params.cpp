#include "longhaul/arch/stage_params.hpp"

#include "longhaul/arch/tower_params.hpp"

namespace longhaul {
namespace {

void take_formats(const WeightFormats& formats, const Tuning& tuning, UnitSpec& unit) {
  for (ParamSpec& param : unit.params) {
    for (Part& part : param.parts) {
      const auto found = formats.find(part.tensor.name);
      if (param.trains || found == formats.end()) continue;
      if (found->second.encoding == WeightFormat::Encoding::bfloat16 && tuning.computes_in_bfloat16) continue;
      part.format = found->second;
    }
  }
}

}  // namespace

StageParams::StageParams(const ModelSpec& model, const Stage& stage, TensorRank tensor, const Tuning& tuning,
                         ExpertRank experts) {
  const auto new_unit = [&] { return UnitBuilder(units.emplace_back(), tensor, tuning, experts); };
  const Sharing tables{model.tied_embeddings ? Sharing::pipeline_ends : Sharing::nobody};
  if (stage.is_first && model.tower) {
    const TowerParams tower(*model.tower, tuning);
    for (size_t unit = tower.first_held; unit < tower.end_held; ++unit) units.push_back(tower.units[unit]);
  }
  embedding_unit = tower_units = units.size();
  if (stage.is_first) embedding_table = new_unit().table(model.embedding.table, tables);
  if (stage.is_first && model.layer_inputs) {
    layer_inputs_unit = units.size();
    UnitBuilder unit = new_unit();
    layer_inputs = {.table = unit.table(model.layer_inputs->embedding.table),
                    .projection = unit.whole(model.layer_inputs->projection),
                    .norm = unit.norm(model.layer_inputs->norm)};
  }
  first_layer_unit = units.size();
  for (int64_t layer = stage.first_layer; layer < stage.end_layer; ++layer) {
    UnitBuilder unit = new_unit();
    blocks.push_back(model.blocks[layer].declare(unit));
  }
  if (stage.is_last) {
    norm_unit = units.size();
    last_norm = new_unit().norm(model.head.norm);
    const bool has_table = model.tied_embeddings && stage.is_first;
    head_unit = has_table ? embedding_unit : units.size();
    head_table = has_table ? embedding_table : new_unit().table(model.head_table(), tables);
  }
  for (UnitSpec& unit : units) take_formats(model.formats, tuning, unit);
}

std::vector<Part> model_parts(const ModelSpec& model, const Tuning& tuning) {
  const StageParams all(model, whole_model(model), {}, tuning);
  std::vector<Part> parts;
  for (const UnitSpec& unit : all.units) {
    for (const ParamSpec& param : unit.params) {
      for (Part part : param.parts) {
        if (part.box.row > 0) continue;  // a fused tensor's later part
        part.box = part.tensor.whole();
        part.padded_rows = part.box.rows;
        parts.push_back(std::move(part));
      }
    }
  }
  return parts;
}

std::vector<TensorInfo> model_tensors(const ModelSpec& model, const Tuning& tuning) {
  std::vector<TensorInfo> tensors;
  for (Part& part : model_parts(model, tuning)) tensors.push_back(std::move(part.tensor));
  return tensors;
}

}  // namespace longhaul
