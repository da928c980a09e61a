#include "arch/families/experts.hpp"
#include "arch/families/qwen3_5.hpp"

namespace longhaul::families {
namespace {

void describe_qwen3_5_moe(Builder& build) {
  if (!build.config.flag("norm_topk_prob", true)) build.config.reject("norm_topk_prob", "only true is supported");
  describe_qwen3_5_files(build);
  add_hybrid_layers(build, Hybrid::qwen3_5, [&](int64_t layer) {
    ExpertsSpec spec = qwen_experts(build, layer, QwenExperts::fused, true);
    add_gated_shared_expert(build, layer, spec);
    return OpSpec(spec);
  });
}

}  // namespace

Family qwen3_5_moe_text() {
  Family family = qwen3_5_text();
  family.type = "qwen3_5_moe_text";
  family.architecture = "Qwen3_5MoeForCausalLM";
  Json defaults = Json::parse(family.defaults);
  defaults.update(Json::parse(R"({"hidden_size": 2048, "num_hidden_layers": 40, "num_key_value_heads": 2,
                                  "moe_intermediate_size": 512, "shared_expert_intermediate_size": 512,
                                  "num_experts_per_tok": 8, "num_experts": 256})"));
  family.defaults = defaults.dump();
  family.describe = describe_qwen3_5_moe;
  family.harmless->emplace_back("intermediate_size");
  return family;
}

Family qwen3_5_moe() {
  Family family = qwen3_5();
  family.type = "qwen3_5_moe";
  family.architecture = "Qwen3_5MoeForConditionalGeneration";
  family.towers->text_types = {"qwen3_5_moe_text"};
  return family;
}

}  // namespace longhaul::families
