#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "longhaul/nn/layer.hpp"
#include "longhaul/nn/vocabulary.hpp"
#include "longhaul/plan/pipeline.hpp"

namespace longhaul::model {

// One rank's modules: a pipeline stage of the model, as one tensor rank sees it.
struct Decoder {
  Decoder(const ModelConfig& model, const Stage& stage, nn::TensorRank tensor, const Tuning& tuning = {});

  int64_t first_layer;              // among the model's
  std::vector<nn::UnitSpec> units;  // in the order of their first use

  std::optional<nn::Embedding> embedding;
  std::vector<std::unique_ptr<nn::Layer>> layers;
  std::optional<nn::LossHead> head;

  // Indices into `units`. Layers follow one another; tied tables on one stage are one unit.
  size_t embedding_unit = 0, first_layer_unit = 0, norm_unit = 0, head_unit = 0;
};

// Every tensor of the whole model as transformers saves it, and the adapters'.
std::vector<nn::Part> model_parts(const ModelConfig& model, const Tuning& tuning = {});
std::vector<TensorInfo> model_tensors(const ModelConfig& model, const Tuning& tuning = {});

constexpr const char* kEmbeddingName = "model.embed_tokens.weight";
constexpr const char* kHeadName = "lm_head.weight";

}  // namespace longhaul::model
