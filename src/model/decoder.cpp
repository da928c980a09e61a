#include "longhaul/model/decoder.hpp"

#include "longhaul/base/text.hpp"

#include "model/llama_layer.hpp"

namespace longhaul::model {

Decoder::Decoder(const ModelConfig& model, const Stage& stage, nn::TensorRank tensor) {
  const nn::Sharing sharing = model.tied_embeddings ? nn::Sharing::pipeline_ends : nn::Sharing::nobody;
  if (stage.is_first) {
    embedding.emplace(model, tensor);
    units.push_back(nn::table_unit(kEmbeddingName, model, tensor, sharing));
  }
  first_layer_unit = units.size();
  for (int64_t layer = stage.first_layer; layer < stage.end_layer; ++layer) {
    layers.push_back(std::make_unique<LlamaLayer>(units.emplace_back(), str("model.layers.", layer), model,
                                                  model.windows[layer], tensor));
  }
  if (!stage.is_last) return;
  norm_unit = units.size();
  head.emplace(units.emplace_back(), "model.norm", model, tensor);
  if (model.tied_embeddings && stage.is_first) return;
  head_unit = units.size();
  units.push_back(nn::table_unit(model.tied_embeddings ? kEmbeddingName : kHeadName, model, tensor, sharing));
}

std::vector<TensorInfo> model_tensors(const ModelConfig& model) {
  const Decoder whole(model, {0, model.layers}, {});
  std::vector<TensorInfo> tensors;
  for (const nn::UnitSpec& unit : whole.units) {
    for (const nn::ParamSpec& param : unit.params) {
      for (const nn::Part& part : param.parts) tensors.push_back(part.tensor);
    }
  }
  return tensors;
}

}  // namespace longhaul::model
