#pragma once

#include <array>
#include <string>

#include "arch/families/family.hpp"

// What the families with mixtures of experts share.
namespace longhaul::families {

// What a family calls the modules of a layer, and the fields of config.json.
struct ExpertNames {
  const char* experts = "mlp.experts";
  const char* router = "mlp.gate";
  const char* count = "num_experts";
  const char* other_count = "num_local_experts";  // which transformers takes in its place
  const char* chosen = "num_experts_per_tok";
  const char* width = "moe_intermediate_size";
};

// With a softmax router, whose weights add up to 1.
ExpertsSpec routed_experts(const Builder& build, int64_t layer, const ExpertNames& names);

// Tensors of their own for each expert, in `module`, with these words for gate, up and down.
Arrangements split_experts(const ExpertsSpec& spec, const std::string& module,
                           const std::array<const char*, 3>& words = {"gate_proj", "up_proj", "down_proj"});

// One tensor for gate and up, and one for down, as transformers holds them.
Arrangements fused_experts(const ExpertsSpec& spec, bool is_transposed = false);

// The files may have a module's weight under another module's name.
void allow_other_module(Builder& build, const LinearSpec& linear, const std::string& stored_module);

// Qwen's mixture, for a layer that has one.
enum class QwenExperts { split, fused, transposed };  // as they are published
ExpertsSpec qwen_experts(Builder& build, int64_t layer, QwenExperts published, bool normalizes);
void add_gated_shared_expert(const Builder& build, int64_t layer, ExpertsSpec& spec);

// By decoder_sparse_step and mlp_only_layers. It reads the fields of both kinds of layer, since either may not occur.
bool has_qwen_experts(const Builder& build, int64_t layer);

// What follows attention in DeepSeek-V3 and GLM: an MLP in the first layers, and then experts with a shared one.
OpSpec deepseek_feed_forward(Builder& build, int64_t layer);

// Their layers past the last predict further tokens. transformers drops them, and servers use them.
void copy_prediction_layers(Builder& build);

}  // namespace longhaul::families
