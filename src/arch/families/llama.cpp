#include "arch/families/family.hpp"

namespace longhaul::families {
namespace {

void describe_llama(Builder& build) {
  Builder::AttentionShape shape = build.attention_shape();
  shape.input_bias = shape.output_bias = build.config.flag("attention_bias", false);
  build.add_rope(RopeRules{.head_size = shape.head_size});
  build.add_plain_layers(shape, build.windows(0, [](int64_t) { return false; }), build.config.flag("mlp_bias", false));
}

}  // namespace

Family llama() {
  return {.type = "llama",
          .architecture = "LlamaForCausalLM",
          .defaults = R"({"max_position_embeddings": 2048})",
          .describe = describe_llama,
          .harmless = std::nullopt};
}

}  // namespace longhaul::families
