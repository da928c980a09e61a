#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "longhaul/arch/arrangement.hpp"
#include "longhaul/arch/block_spec.hpp"
#include "longhaul/arch/tower_spec.hpp"
#include "longhaul/config/run_config.hpp"

namespace longhaul {

// Rotary positions, reduced to what every variant comes down to. With n frequencies, channel i of a head turns with
// channel i + n, and the channels from 2n on do not turn.
struct RopeSpec {
  std::vector<float> frequencies;  // radians a position
  float amplitude = 1;             // multiplies cos and sin

  // LongRoPE: a document of more than original_length tokens takes these frequencies instead.
  std::vector<float> long_frequencies;
  // A query is multiplied by 1 + query_growth * ln(1 + floor(its position / original_length)).
  double query_growth = 0;
  int64_t original_length = 0;

  // M-RoPE: by which of a token's positions each frequency turns. See TokenShard::axis_positions. Empty for none.
  std::vector<int64_t> axes;
};

struct EmbeddingSpec {
  TableSpec table;
  double scale = 1;
  bool rounds_scale = false;   // to the compute type, before multiplying
  int64_t padding_token = -1;  // looking it up gives the table no gradient, as in transformers; -1 for none
};

// A small input for each layer, from each token: (its slice of the token's row + norm(its slice of the projected
// embedding / sqrt(hidden_size))) / sqrt(2). A slice has norm.size values.
struct LayerInputsSpec {
  EmbeddingSpec embedding;
  LinearSpec projection;
  NormSpec norm;
};

struct HeadSpec {
  NormSpec norm;
  TableSpec table;   // unused where the embeddings are tied
  double scale = 1;  // of the logits
  double cap = 0;    // then they become cap * tanh(logit / cap); 0 for none
};

// What a model's files hold besides the tensors that it computes with, by the start of their names.
struct StoredForm {
  // The files may spell the start of a name otherwise than transformers does once they are loaded.
  struct Spelling {
    std::string loaded, stored;
  };

  std::vector<Spelling> spellings;
  // For each group of tensors that are stored otherwise than they are computed with, the ways in which the files may
  // have them. The first is the one in which the family is published.
  std::vector<std::vector<Arrangements>> arrangements;
  std::vector<std::string> copied;  // these reach the export untouched
  std::string layers;               // followed by a layer's number
  bool has_tower = false;

  const Spelling* spelling_of(const std::string& stored_name) const;  // null if it is spelled as it is loaded
  std::string loaded_name(const std::string& stored_name) const;
  bool is_copied(const std::string& name) const;
  static bool is_derived(const std::string& name);  // from the config, so that its stored copy is not needed
};

using WeightFormats = std::map<std::string, WeightFormat>;  // by the name of the model's tensor

// A model's whole structure. Everything else derives from it.
struct ModelSpec {
  std::string family;
  int64_t vocab_size = 0, hidden_size = 0, max_positions = 0;
  int64_t base_vocab_size = 0;  // the rows of the stored tables, where new_special_tokens lengthens them; else 0
  std::vector<std::string> new_special_tokens;  // which join those of the tokenizer's files
  EmbeddingSpec embedding;
  std::optional<LayerInputsSpec> layer_inputs;
  std::vector<RopeSpec> ropes;
  std::vector<BlockSpec> blocks;
  HeadSpec head;
  bool tied_embeddings = false;
  std::optional<TowerSpec> tower;
  std::string lack_of_tower;  // why the model takes no pictures, if it takes none
  StoredForm stored;
  WeightFormats formats;  // of tensors for as long as they are frozen; the others are plain

  double initializer_range = 0;
  std::string dtype;  // as config.json states it; float32 where it does not
  std::string json;   // config.json, with the run's rope_scaling

  void add_block(BlockSpec block);

  int64_t layers() const { return std::ssize(blocks); }
  int64_t parameters() const;
  const TableSpec& head_table() const { return tied_embeddings ? embedding.table : head.table; }
  SplitLimits split_limits() const;
  std::optional<PictureFormat> pictures() const { return tower ? std::optional(tower->pictures) : std::nullopt; }

  // Makes all of any tower's parameters the model's, whether or not they train.
  void hold_tower();

  // Whether a pipeline stage may begin with this layer: not between a layer that lends keys and one that borrows them.
  std::vector<bool> stage_starts() const;

  // One line that differs between any two configs whose mathematics differ.
  std::string signature() const;

  // A few matrices, whose values tell this model's weights from another's.
  std::vector<TensorInfo> telling_tensors() const;
};

// From the text of config.json, which `where` names. Refuses, by name, whatever would make transformers compute
// something else than longhaul does.
ModelSpec describe_model(const std::string& config, const std::string& where);

// The model as the run trains it.
ModelSpec load_model_spec(const std::filesystem::path& directory, const RunConfig& run);

constexpr int64_t kLongestDefaultRow = 8192;  // only a key, or a single longer sample, makes a row longer

// The key max_length, resolved.
int64_t max_length_of(const RunConfig& run, const ModelSpec& model);

}  // namespace longhaul
