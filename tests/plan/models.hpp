#pragma once

#include "longhaul/arch/model_spec.hpp"

namespace longhaul::test {

inline ModelSpec eight_billion() {
  return describe_model(
      R"({"model_type": "llama", "vocab_size": 128256, "hidden_size": 4096, "intermediate_size": 14336,
      "num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": 8})",
      "config.json");
}

}  // namespace longhaul::test
