#include "arch/families/family.hpp"

namespace longhaul::families {
namespace {

void describe_ministral3(Builder& build) {
  const Builder::AttentionShape shape = build.attention_shape();
  build.add_rope(RopeRules{.head_size = shape.head_size, .grows_queries = true});
  build.add_plain_layers(shape, std::vector(build.layers, build.sliding_window()));
}

}  // namespace

Family ministral3() {
  return {.type = "ministral3",
          .architecture = "Ministral3ForCausalLM",
          .defaults = R"({"num_key_value_heads": 8, "head_dim": 128, "max_position_embeddings": 262144,
                          "rms_norm_eps": 1e-5, "pad_token_id": 11,
                          "rope_parameters": {"rope_type": "yarn", "rope_theta": 1e6, "factor": 16, "mscale": 1,
                                              "mscale_all_dim": 1, "original_max_position_embeddings": 16384,
                                              "llama_4_scaling_beta": 0.1}})",
          .describe = describe_ministral3};
}

Family mistral3() {
  return {.type = "mistral3",
          .architecture = "Mistral3ForConditionalGeneration",
          .towers = Family::Towers{.text_types = {"mistral", "ministral3"},
                                   .modules = {"vision_tower", "multi_modal_projector"}}};
}

}  // namespace longhaul::families
