#pragma once

#include <optional>
#include <vector>

#include "longhaul/arch/stage_params.hpp"
#include "longhaul/nn/block.hpp"
#include "longhaul/nn/layer_inputs.hpp"
#include "longhaul/nn/vocabulary.hpp"

namespace longhaul::nn {

// One rank's modules: a pipeline stage of the model, as one tensor rank sees it.
struct Decoder {
  Decoder(const ModelSpec& model, const Stage& own, TensorRank tensor, const Tuning& tuning = {},
          ExpertRank experts = {});

  Stage stage;
  StageParams params;
  std::optional<Embedding> embedding;
  std::optional<LayerInputs> layer_inputs;
  std::vector<Block> layers;
  std::optional<LossHead> head;
};

}  // namespace longhaul::nn
