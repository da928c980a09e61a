#include "arch/families/family.hpp"

namespace longhaul::families {
namespace {

void describe_mistral(Builder& build) {
  const Builder::AttentionShape shape = build.attention_shape();
  build.add_rope(RopeRules{.head_size = shape.head_size});
  build.add_plain_layers(shape, build.windows(build.sliding_window(), [](int64_t) { return true; }));
}

}  // namespace

Family mistral() {
  return {.type = "mistral",
          .architecture = "MistralForCausalLM",
          .defaults = R"({"num_key_value_heads": 8, "max_position_embeddings": 131072, "sliding_window": 4096})",
          .describe = describe_mistral,
          .harmless = std::nullopt};
}

}  // namespace longhaul::families
