#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace longhaul::generate {

// How the next token is chosen. The rules, and their order, are those of transformers.
struct Sampling {
  double repetition_penalty = 1;
  double temperature = 0;  // 0 takes the best token
  int64_t top_k = 0;       // 0 for all
  double top_p = 1;
  int64_t seed = 0;
};

// `history` is the prompt and the reply so far. The draw depends on the seed and the history's length alone.
int32_t choose_token(std::vector<float> logits, std::span<const int32_t> history, const Sampling& sampling);

}  // namespace longhaul::generate
