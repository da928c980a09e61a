#include "longhaul/train/sources.hpp"

#include <cmath>
#include <map>
#include <memory>

#include "longhaul/base/hash.hpp"
#include "longhaul/base/log.hpp"
#include "longhaul/base/random.hpp"
#include "longhaul/io/model_weights.hpp"
#include "longhaul/model/decoder.hpp"

namespace longhaul::train {
namespace {

using Shapes = std::map<std::string, std::vector<int64_t>>;

std::string exportable(const std::string& dtype) {
  return dtype == "float32" || dtype == "float16" || dtype == "float64" ? dtype : "bfloat16";
}

// The middle row of a matrix, or all of a vector: enough to tell two trained tensors apart.
std::vector<float> sample_of(const io::ModelWeights& weights, const TensorInfo& tensor) {
  Box box = tensor.whole();
  if (tensor.shape.size() > 1) box = {box.rows / 2, 1, 0, box.columns};
  std::vector<float> values(box.size());
  weights.read(tensor.name, box, values.data());
  return values;
}

// The name under which the embedding is stored. A tied one may be there under either name, or both.
std::string stored_embedding(const io::ModelWeights& weights, const ModelConfig& model, const std::string& where,
                             Shapes& stored) {
  if (!model.tied_embeddings || !stored.contains(model::kHeadName)) return model::kEmbeddingName;
  const TensorInfo head{model::kHeadName, stored.extract(model::kHeadName).mapped()};
  if (stored.emplace(model::kEmbeddingName, head.shape).second) return head.name;
  const TensorInfo embedding{model::kEmbeddingName, stored[model::kEmbeddingName]};
  if (embedding.shape != head.shape || head.shape.size() != 2 ||
      sample_of(weights, embedding) != sample_of(weights, head)) {
    refuse(where, ": config.json has tie_word_embeddings, but ", head.name, " differs from ", embedding.name,
           "; set it to false");
  }
  return embedding.name;
}

void check_tensors(const ModelConfig& model, const std::string& where, Shapes stored) {
  for (const TensorInfo& wanted : model::model_tensors(model)) {
    const auto found = stored.extract(wanted.name);
    if (found.empty()) refuse(where, ": the weights lack ", wanted.name, ", which config.json calls for");
    if (found.mapped() != wanted.shape) {
      refuse(where, ": ", wanted.name, " has shape [", join(found.mapped()), "], but config.json calls for [",
             join(wanted.shape), "]");
    }
  }
  constexpr std::string_view kLayers = "model.layers.";
  bool has_more_layers = false;
  for (const auto& [name, shape] : stored) {
    if (name.ends_with("rotary_emb.inv_freq")) continue;  // derived from the config
    if (!name.starts_with(kLayers) || std::strtoll(&name[kLayers.size()], nullptr, 10) < model.layers) {
      refuse(where, ": the weights have ", name, ", which is no part of a ", model.family,
             " model with this config.json");
    }
    has_more_layers = true;
  }
  if (has_more_layers) log::warn(where, " holds more layers than config.json's ", model.layers, "; they are left out");
}

InitialWeights open_stored_weights(const std::filesystem::path& directory, const ModelConfig& model) {
  const auto weights = std::make_shared<io::ModelWeights>(directory);
  Shapes stored;
  for (const TensorInfo& tensor : weights->tensors()) stored[tensor.name] = tensor.shape;
  const std::string embedding = stored_embedding(*weights, model, directory, stored);
  check_tensors(model, directory, stored);
  const auto read = [weights, embedding](const nn::Part& part, store::Slot, const Box& box, float* out) {
    weights->read(part.tensor.name == model::kEmbeddingName ? embedding : part.tensor.name, box, out);
  };
  Hasher hasher;
  for (const std::string& name : {embedding, std::string("model.layers.0.self_attn.v_proj.weight"),
                                  str("model.layers.", model.layers - 1, ".mlp.down_proj.weight")}) {
    const std::vector<float> sample =
        sample_of(*weights, {name, stored[name == embedding ? model::kEmbeddingName : name]});
    hasher.bytes(sample.data(), sample.size() * sizeof(float));
  }
  return {{false, read}, exportable(weights->dtype()), str(model.signature(), ", weights ", hasher.hex().substr(0, 8))};
}

}  // namespace

InitialWeights open_base_weights(const std::filesystem::path& directory, const ModelConfig& model,
                                 const RunConfig& run) {
  ModelConfig stored = model;
  if (tuning_of(run).unties_embeddings())
    stored.tied_embeddings = load_model_config(directory, default_config()).tied_embeddings;
  InitialWeights weights = run.model_init == "random" ? InitialWeights{random_source(run.seed, model.initializer_range),
                                                                       exportable(model.dtype), model.signature()}
                                                      : open_stored_weights(directory, stored);
  if (!stored.tied_embeddings) return weights;
  weights.source.read = [read = weights.source.read](nn::Part part, store::Slot slot, const Box& box, float* out) {
    if (part.tensor.name == model::kHeadName) part.tensor.name = model::kEmbeddingName;
    read(part, slot, box, out);
  };
  return weights;
}

state::Source random_source(int64_t seed, double deviation, bool everywhere) {
  return {false, [=](const nn::Part& part, store::Slot, const Box& box, float* out) {
            const uint64_t key = random_bits(seed, hash64(part.tensor.name));
            const double mean = part.init == nn::Init::ones ? 1 : 0;
            const int64_t width = part.tensor.whole().columns;
            const auto draw = [&](uint64_t place) {
              if (part.init == nn::Init::uniform) {
                return (static_cast<double>(random_bits(key, place)) * 0x1p-63 - 1) /
                       std::sqrt(static_cast<double>(width));
              }
              return everywhere || part.init == nn::Init::normal ? mean + deviation * random_normal(key, place) : mean;
            };
            for (int64_t row = box.row; row < box.row + box.rows; ++row) {
              for (int64_t column = box.column; column < box.column + box.columns; ++column) {
                *out++ = static_cast<float>(draw(row * width + column));
              }
            }
          }};
}

state::Source checkpoint_source(const store::Checkpoint& checkpoint) {
  return {true, [&checkpoint](const nn::Part& part, store::Slot slot, const Box& box, float* out) {
            checkpoint.read(part.tensor.name, slot, box, out);
          }};
}

}  // namespace longhaul::train
