#pragma once

#include "longhaul/model/decoder.hpp"

namespace longhaul::train {

// A model's two [vocabulary, hidden] tables. Where they are tied, both are the embedding.
struct Tables {
  TensorInfo embedding, head;
};

inline Tables tables_of(const ModelConfig& model) {
  const std::vector<int64_t> shape{model.vocab_size, model.hidden_size};
  return {.embedding = {model::kEmbeddingName, shape},
          .head = {model.tied_embeddings ? model::kEmbeddingName : model::kHeadName, shape}};
}

}  // namespace longhaul::train
