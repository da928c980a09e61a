#include "arch/families/family.hpp"

namespace longhaul::families {
namespace {

// One module in place of several.
void fuse(std::vector<LinearSpec>& linears, const std::string& module) {
  LinearSpec fused{.module = module, .inputs = linears.front().inputs};
  for (const LinearSpec& linear : linears) fused.outputs += linear.outputs;
  linears = {fused};
}

void describe_phi3(Builder& build) {
  for (const char* field : {"resid_pdrop", "embd_pdrop"}) {
    if (build.config.has(field) && build.config.raw(field) != 0) build.config.reject(field, "only 0 is supported");
  }
  const Builder::AttentionShape shape = build.attention_shape();
  Json section = rope_section(build.config);
  for (const char* field : {"type", "rope_type"}) {  // LongRoPE's earlier names
    const Json type = section.value(field, Json());
    if (type == "su" || type == "yarn") section[field] = "longrope";
    if (section.value(field, Json("default")) == "default" || section[field] == "longrope") continue;
    Fields(section, build.config.where()).reject(field, "Phi has only the default RoPE and longrope");
  }
  build.add_rope(
      read_rope(build.config, section,
                {.head_size = shape.head_size, .max_positions = build.model.max_positions, .may_be_partial = true}));
  for (int64_t layer = 0; layer < build.layers; ++layer) {
    AttentionSpec attention = build.attention(layer, shape);
    attention.window = build.sliding_window();
    fuse(attention.inputs, build.name(layer, "self_attn.qkv_proj"));
    MlpSpec mlp = build.mlp(layer);
    fuse(mlp.inputs, build.name(layer, "mlp.gate_up_proj"));
    build.model.add_block(build.pre_norm_block(layer, attention, mlp));
  }
}

}  // namespace

// The code that auto_map names has since become part of transformers.
Family phi3() {
  return {.type = "phi3",
          .architecture = "Phi3ForCausalLM",
          .defaults = R"({"max_position_embeddings": 4096, "original_max_position_embeddings": 4096,
                          "rms_norm_eps": 1e-5, "pad_token_id": 32000})",
          .describe = describe_phi3,
          .harmless = std::vector<std::string>{"auto_map", "full_attn_mod", "interpolate_factor"}};
}

}  // namespace longhaul::families
