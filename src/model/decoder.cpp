#include "longhaul/model/decoder.hpp"

#include "longhaul/base/text.hpp"

#include "model/llama_layer.hpp"

namespace longhaul::model {

Decoder::Decoder(const ModelConfig& model, const Stage& stage, nn::TensorRank tensor, const Tuning& tuning)
    : first_layer(stage.first_layer) {
  const nn::Sharing sharing = model.tied_embeddings ? nn::Sharing::pipeline_ends : nn::Sharing::nobody;
  const auto table = [&](const char* name) {
    return nn::TokenTable({name, {model.vocab_size, model.hidden_size}},
                          share_of(model.vocab_size, tensor.rank, tensor.size), sharing, tuning);
  };
  const nn::TokenTable inputs = table(kEmbeddingName), outputs = model.tied_embeddings ? inputs : table(kHeadName);
  if (stage.is_first) {
    embedding.emplace(inputs, model);
    units.push_back(inputs.unit());
  }
  first_layer_unit = units.size();
  for (int64_t layer = stage.first_layer; layer < stage.end_layer; ++layer) {
    layers.push_back(std::make_unique<LlamaLayer>(units.emplace_back(), str("model.layers.", layer), model,
                                                  model.windows[layer], tensor, tuning));
  }
  if (stage.is_last) {
    norm_unit = units.size();
    head.emplace(units.emplace_back(), "model.norm", model, outputs);
  }
  if (stage.is_last && !(model.tied_embeddings && stage.is_first)) {
    head_unit = units.size();
    units.push_back(outputs.unit());
  }
  for (nn::UnitSpec& unit : units) {
    for (nn::ParamSpec& param : unit.params) param.trains = tuning.trains(param.parts.front().tensor.name);
  }
}

std::vector<nn::Part> model_parts(const ModelConfig& model, const Tuning& tuning) {
  const Decoder whole(model, {0, model.layers}, {}, tuning);
  std::vector<nn::Part> parts;
  for (const nn::UnitSpec& unit : whole.units) {
    for (const nn::ParamSpec& param : unit.params) parts.insert(parts.end(), param.parts.begin(), param.parts.end());
  }
  return parts;
}

std::vector<TensorInfo> model_tensors(const ModelConfig& model, const Tuning& tuning) {
  std::vector<TensorInfo> tensors;
  for (const nn::Part& part : model_parts(model, tuning)) tensors.push_back(part.tensor);
  return tensors;
}

}  // namespace longhaul::model
