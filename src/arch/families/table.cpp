#include "arch/families/family.hpp"

namespace longhaul::families {

const std::vector<Family>& table() {
  static const std::vector<Family> families{
      gemma3(),   gemma3_text(), gemma4(), gemma4_text(), granite(), llama(),   ministral3(),   mistral(),
      mistral3(), olmo3(),       phi3(),   qwen2(),       qwen3(),   qwen3_5(), qwen3_5_text(), smollm3(),
  };
  return families;
}

}  // namespace longhaul::families
