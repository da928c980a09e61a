#include "arch/families/experts.hpp"
#include "arch/families/qwen3_5.hpp"

namespace longhaul::families {
namespace {

void describe_qwen3_next(Builder& build) {
  build.model.stored.copied = {"mtp."};
  const bool normalizes = build.config.flag("norm_topk_prob", true);
  add_hybrid_layers(build, Hybrid::qwen3_next, [&](int64_t layer) {
    if (!has_qwen_experts(build, layer)) return OpSpec(build.mlp(layer));
    ExpertsSpec spec = qwen_experts(build, layer, QwenExperts::split, normalizes);
    add_gated_shared_expert(build, layer, spec);
    return OpSpec(spec);
  });
}

}  // namespace

Family qwen3_next() {
  return {.type = "qwen3_next",
          .architecture = "Qwen3NextForCausalLM",
          .defaults = R"({"vocab_size": 151936, "hidden_size": 2048, "intermediate_size": 5632, "num_hidden_layers": 48,
                          "num_attention_heads": 16, "num_key_value_heads": 2, "head_dim": 256,
                          "max_position_embeddings": 32768, "partial_rotary_factor": 0.25, "linear_conv_kernel_dim": 4,
                          "linear_key_head_dim": 128, "linear_value_head_dim": 128, "linear_num_key_heads": 16,
                          "linear_num_value_heads": 32, "moe_intermediate_size": 512, "num_experts_per_tok": 10,
                          "shared_expert_intermediate_size": 512, "num_experts": 512})",
          .describe = describe_qwen3_next,
          .harmless = std::vector<std::string>{"full_attention_interval", "num_nextn_predict_layers",
                                               "shared_expert_intermediate_size"}};
}

}  // namespace longhaul::families
