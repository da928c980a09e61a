#pragma once

#include <functional>
#include <string>
#include <vector>

#include "longhaul/arch/model_spec.hpp"

#include "arch/rope_config.hpp"
#include "config/fields.hpp"

namespace longhaul::families {

// A ModelSpec in the making, with the parts that families share. It starts with the sizes, the embedding and the head.
class Builder {
 public:
  // `root` starts the name of every tensor but the head's.
  Builder(const Fields& fields, std::string root);

  const Fields& config;
  ModelSpec model;
  int64_t layers = 0;
  std::string activation_field = "hidden_act";

  std::string name(const std::string& module) const { return root_ + module; }
  std::string name(int64_t layer, const std::string& module) const;

  // As the last norm, but for its name and size.
  NormSpec norm(const std::string& module, std::optional<int64_t> size = {}) const;

  struct AttentionShape {
    int64_t heads = 0, kv_heads = 0, head_size = 0;
    bool input_bias = false, output_bias = false;
    bool head_norms = false;  // q_norm and k_norm
  };
  AttentionShape attention_shape() const;
  void check(const AttentionShape& shape, const char* kv_heads_field, const char* head_size_field) const;

  // self_attn with q_proj, k_proj, v_proj and o_proj.
  AttentionSpec attention(int64_t layer, const AttentionShape& shape) const;

  // mlp with gate_proj, up_proj and down_proj, `widening` times as wide as intermediate_size says.
  MlpSpec mlp(int64_t layer, bool bias = false, int64_t widening = 1) const;

  MlpSpec mlp(const std::string& module, int64_t width, bool bias = false) const;

  Activation activation() const;

  // input_layernorm, the op that mixes tokens, post_attention_layernorm, an MLP or experts.
  BlockSpec pre_norm_block(int64_t layer, OpSpec mixer, OpSpec mlp) const;

  // A norm before and after each.
  BlockSpec sandwich_block(int64_t layer, AttentionSpec attention, MlpSpec mlp) const;

  // One a layer: `window` or 0, as layer_types says, or without that field, as `slides` does.
  std::vector<int64_t> windows(int64_t window, const std::function<bool(int64_t layer)>& slides) const;
  int64_t sliding_window() const;  // 0 for none

  // Each returns the RoPE's number: a given one, the model's only one, or that of one type of layer.
  size_t add_rope(RopeSpec rope);
  size_t add_rope(RopeRules rules);
  size_t add_rope(int64_t head_size, const std::string& layer_type, double default_theta);

  // Llama's layers.
  void add_plain_layers(const AttentionShape& shape, const std::vector<int64_t>& windows, bool mlp_bias = false);

 private:
  std::string root_;
};

// Where the tensors of a model's language model start, alone or beside towers.
std::string root_name(bool has_towers);

// A row of the table: a model_type of config.json.
struct Family {
  std::string type, architecture;  // the second is empty for one that occurs only as a text_config
  std::string defaults = "{}";     // as JSON: what transformers assumes where config.json is silent
  void (*describe)(Builder&) = nullptr;
  bool has_ropes_by_layer = false;  // one for full layers, and one for sliding ones
  std::string sliding_theta_field;  // where transformers 4 has the base of the second, if it knows the family

  // Fields that `describe` need not read, because they change nothing. Without the list, all that are not known to
  // change another family's mathematics count as such.
  std::optional<std::vector<std::string>> harmless = std::vector<std::string>();

  // In place of `describe`, for a model whose text_config describes the language model beside some towers.
  struct Towers {
    std::vector<std::string> text_types;  // the first is the default
    std::vector<std::string> modules;
    std::vector<std::string> unused_fields;  // of text_config, which this architecture ignores
    bool may_be_left_out = false;            // `architectures` may name the class of the language model alone
    std::string text_root = root_name(true);

    // Sets the model's tower, for a family that takes pictures. `text` is the text_config, with its defaults.
    void (*describe)(const Fields& outer, const Fields& text, ModelSpec& model) = nullptr;
  };
  std::optional<Towers> towers;
};

const std::vector<Family>& table();

void add_towers(const Family::Towers& towers, StoredForm& stored);

void describe_qwen3_vl_tower(const Fields& outer, const Fields& text, ModelSpec& model);
void describe_qwen3_5_tower(const Fields& outer, const Fields& text, ModelSpec& model);

Family idefics3(), qwen3_vl(), qwen3_vl_text();
Family llama(), qwen2(), qwen3(), mistral();
Family gemma3(), gemma3_text(), gemma4(), gemma4_text(), granite(), ministral3(), mistral3(), olmo3(), phi3(),
    qwen3_5(), qwen3_5_text(), smollm3();

Family deepseek_v3(), glm4_moe(), gpt_oss(), granitemoe(), mixtral(), qwen3_5_moe(), qwen3_5_moe_text(), qwen3_moe(),
    qwen3_next(), qwen3_vl_moe(), qwen3_vl_moe_text();

}  // namespace longhaul::families
