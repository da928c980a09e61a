#pragma once

#include <optional>
#include <vector>

#include "longhaul/arch/model_spec.hpp"

namespace longhaul {

// The layers [first, end) of one pipeline stage. The first stage also has the embedding, and the last the head.
struct Stage {
  int64_t first_layer = 0, end_layer = 0;
  bool is_first = true, is_last = true;
  double flops = 0;  // of one full row

  int64_t layers() const { return end_layer - first_layer; }
};

inline Stage whole_model(const ModelSpec& model) { return {.end_layer = model.layers()}; }

struct LayerInputsParams {
  TableParams table;
  LinearParams projection;
  NormParams norm;
};

// A stage's parameters, as one tensor rank holds them.
struct StageParams {
  StageParams(const ModelSpec& model, const Stage& stage, TensorRank tensor, const Tuning& tuning = {},
              ExpertRank experts = {});

  std::vector<UnitSpec> units;  // in the order of their first use

  // Indices into `units`. Layers follow one another; tied tables on one stage are one unit.
  size_t embedding_unit = 0, layer_inputs_unit = 0, first_layer_unit = 0, norm_unit = 0, head_unit = 0;
  size_t tower_units = 0;  // the first stage begins with those that it holds of the tower; see TowerParams

  TableParams embedding_table;  // on the first stage, as is the next
  std::optional<LayerInputsParams> layer_inputs;
  std::vector<BlockParams> blocks;
  NormParams last_norm;  // on the last stage, as is the next
  TableParams head_table;
};

// Every tensor of the whole model by its name in transformers, and the adapters'. Each part is a whole tensor.
std::vector<Part> model_parts(const ModelSpec& model, const Tuning& tuning = {});
std::vector<TensorInfo> model_tensors(const ModelSpec& model, const Tuning& tuning = {});

}  // namespace longhaul
