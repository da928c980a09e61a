#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "longhaul/config/run_config.hpp"

namespace longhaul {

// Rotary positions, reduced to what every variant comes down to.
struct RopeConfig {
  std::vector<float> frequencies;  // [head_size / 2] radians a position
  float amplitude = 1;             // multiplies cos and sin
};

// A decoder of the Llama kind. The families differ only in these fields.
struct ModelConfig {
  std::string family;
  int64_t vocab_size = 0, hidden_size = 0, intermediate_size = 0, layers = 0;
  int64_t heads = 0, kv_heads = 0, head_size = 0;
  bool tied_embeddings = false, qkv_bias = false, output_bias = false, mlp_bias = false, qk_norm = false;
  double norm_epsilon = 0;
  std::vector<int64_t> windows;  // one a layer; 0 for full attention
  RopeConfig rope;
  int64_t padding_token = -1;  // looking it up gives the embedding no gradient, as in transformers; -1 for none

  int64_t max_positions = 0;
  double initializer_range = 0;
  std::string dtype;  // as config.json states it; float32 where it does not
  std::string json;   // config.json, with the run's rope_scaling

  int64_t layer_parameters() const;
  int64_t parameters() const;

  // One line that differs between any two configs whose mathematics differ.
  std::string signature() const;
};

// Refuses, by name, whatever would make transformers compute something else than longhaul does.
ModelConfig load_model_config(const std::filesystem::path& directory, const RunConfig& run);

constexpr int64_t kLongestDefaultRow = 8192;  // only a key, or a single longer sample, makes a row longer

// The key max_length, resolved.
int64_t max_length_of(const RunConfig& run, const ModelConfig& model);

}  // namespace longhaul
