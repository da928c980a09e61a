#include "arch/families/family.hpp"

namespace longhaul::families {

const std::vector<Family>& table() {
  static const std::vector<Family> families{
      deepseek_v3(),   gemma3(),
      gemma3_text(),   gemma4(),
      gemma4_text(),   glm4_moe(),
      gpt_oss(),       granite(),
      granitemoe(),    idefics3(),
      llama(),         ministral3(),
      mistral(),       mistral3(),
      mixtral(),       olmo3(),
      phi3(),          qwen2(),
      qwen3(),         qwen3_5(),
      qwen3_5_moe(),   qwen3_5_moe_text(),
      qwen3_5_text(),  qwen3_moe(),
      qwen3_next(),    qwen3_vl(),
      qwen3_vl_moe(),  qwen3_vl_moe_text(),
      qwen3_vl_text(), smollm3(),
  };
  return families;
}

}  // namespace longhaul::families
