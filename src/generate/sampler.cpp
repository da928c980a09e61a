#include "longhaul/generate/sampler.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "longhaul/base/error.hpp"
#include "longhaul/base/random.hpp"

namespace longhaul::generate {
namespace {

void penalize(std::vector<float>& logits, std::span<const int32_t> history, float penalty) {
  for (const int32_t token : std::set<int32_t>(history.begin(), history.end())) {
    logits[token] = logits[token] < 0 ? logits[token] * penalty : logits[token] / penalty;
  }
}

// Best first, and the lowest of equals first.
std::vector<int32_t> best_tokens(const std::vector<float>& logits, int64_t count) {
  std::vector<int32_t> tokens(logits.size());
  std::iota(tokens.begin(), tokens.end(), 0);
  const auto end = count > 0 && count < std::ssize(tokens) ? tokens.begin() + count : tokens.end();
  std::partial_sort(tokens.begin(), end, tokens.end(),
                    [&](int32_t a, int32_t b) { return logits[a] != logits[b] ? logits[a] > logits[b] : a < b; });
  tokens.erase(end, tokens.end());
  return tokens;
}

}  // namespace

int32_t choose_token(std::vector<float> logits, std::span<const int32_t> history, const Sampling& sampling) {
  if (!std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); })) {
    fail("the model's logits are not finite; its weights may be damaged");
  }
  if (sampling.repetition_penalty != 1) penalize(logits, history, static_cast<float>(sampling.repetition_penalty));
  if (sampling.temperature == 0) return static_cast<int32_t>(std::ranges::max_element(logits) - logits.begin());

  const std::vector<int32_t> tokens = best_tokens(logits, sampling.top_k);
  std::vector<double> masses;  // cumulative, and not normalized
  masses.reserve(tokens.size());
  double mass = 0;
  for (const int32_t token : tokens) {
    masses.push_back(mass += std::exp((logits[token] - logits[tokens.front()]) / sampling.temperature));
  }
  const double nucleus = *std::ranges::lower_bound(masses, sampling.top_p * mass);
  const double uniform = std::ldexp(static_cast<double>(random_bits(sampling.seed, history.size()) >> 11U), -53);
  return tokens[std::ranges::lower_bound(masses, uniform * nucleus) - masses.begin()];
}

}  // namespace longhaul::generate
