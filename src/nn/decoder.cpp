#include "longhaul/nn/decoder.hpp"

namespace longhaul::nn {

Decoder::Decoder(const ModelSpec& model, const Stage& own, TensorRank tensor, const Tuning& tuning, ExpertRank experts)
    : stage(own), params(model, own, tensor, tuning, experts) {
  if (stage.is_first) embedding.emplace(model.embedding, params.embedding_table);
  if (params.layer_inputs) layer_inputs.emplace(*model.layer_inputs, *params.layer_inputs);
  for (int64_t index = 0; index < stage.layers(); ++index) {
    layers.emplace_back(model.blocks[stage.first_layer + index], params.blocks[index]);
  }
  if (stage.is_last) head.emplace(model.head, params.last_norm, params.head_table);
}

}  // namespace longhaul::nn
