#include <algorithm>

#include "longhaul/arch/ops.hpp"
#include "longhaul/base/text.hpp"

namespace longhaul {
namespace {

constexpr int64_t kLargestFlashHead = 256;
constexpr double kScoreTileSide = 4096;

// The stored rows have each head's query and then its gate.
std::vector<HeldRows> gates_then_queries(const Share& heads, int64_t head_size) {
  std::vector<HeldRows> held;
  held.reserve(2 * heads.count);
  for (const int64_t half : {1, 0}) {
    for (int64_t head = heads.first; head < heads.first + heads.count; ++head) {
      held.push_back({.rows = {.first = (2 * head + half) * head_size, .count = head_size, .padded = head_size}});
    }
  }
  return held;
}

}  // namespace

AttentionSpec::Params AttentionSpec::declare(UnitBuilder& unit) const {
  const OutputGroup queries = unit.own_heads(heads, head_size), keys_or_values = unit.own_heads(kv_heads, head_size);
  const std::vector<HeldRows> kv_rows = rows_of({keys_or_values});
  return {.inputs = is_gated ? unit.pick_outputs(
                                   inputs, {gates_then_queries(unit.own_share(heads), head_size), kv_rows, kv_rows})
                             : unit.split_outputs(inputs, {queries, keys_or_values, keys_or_values}),
          .output = unit.split_inputs(output, queries.share),
          .q_norm = unit.norm(q_norm),
          .k_norm = unit.norm(k_norm),
          .heads = queries.share.count / head_size,
          .kv_heads = keys_or_values.share.count / head_size,
          .first_query_channel = queries.share.first,
          .first_key_channel = keys_or_values.share.first,
          .sinks = sinks.empty() ? std::nullopt : std::optional(unit.head_biases(sinks, heads))};
}

Cost AttentionSpec::cost(const Extent& extent) const {
  const double own_heads = static_cast<double>(heads) / extent.tensor_ranks;
  const double q = extent.bytes(own_heads * head_size);
  const double k = extent.bytes(kv_share_of(kv_heads, 0, extent.tensor_ranks).count * head_size), qkv = q + 2 * k;
  const bool trades = extent.ulysses_ranks > 1, circles = extent.ring_ranks > 1, projects = keys != Keys::borrowed;

  const double result = q + extent.tokens * own_heads * sizeof(float);  // the output and its log-sum-exp
  const double before_norms = (q_norm ? q : 0) + (k_norm ? k : 0) + (value_epsilon ? k : 0);
  const double all = result + (projects || trades ? qkv : q) + (trades ? q : 0) + before_norms + (is_gated ? q : 0);

  // The output's gradient, and those of q, k and v. Ulysses adds a traded copy, and the ring a circling one with its
  // sums. CUDA's flash backward holds a float32 query gradient, and key and value gradients for every query head.
  // Heads too large for it hold float32 key and value gradients, and a tile's scores and their gradient in both types.
  const double float_keys = 2 * k / extent.element * sizeof(float);
  const double tile = kScoreTileSide * kScoreTileSide * 2 * (sizeof(float) + extent.element);
  const double flash = !extent.on_gpu                  ? 0
                       : head_size > kLargestFlashHead ? float_keys + tile
                                                       : (kv_heads < heads ? 4 : 2) * q;
  const double scratch = q + (1 + (trades ? 1 : 0) + (circles ? 2 : 0)) * qkv + flash;

  const double traded = (qkv + q) * sent_share(extent.ulysses_ranks), circled = 2 * k * (extent.ring_ranks - 1);
  const double sent = 2 * (traded + circled) + (circles ? float_keys * extent.ring_ranks : 0);
  return {.kept = {0, result, all},
          .recomputed = {all, all - result, 0},
          .scratch = {scratch, scratch, scratch},
          .sent = {sent + traded + circled, sent + traded, sent},
          .carried = lends_keys() ? 2 * k + float_keys : 0};
}

// A query and a key that it sees take two products of head_size forward, and four backward.
double AttentionSpec::mixing_flops(double tokens, double squared_lengths) const {
  const double pairs = window > 0 ? std::min(squared_lengths / 2, tokens * window) : squared_lengths / 2;
  return 12 * pairs * static_cast<double>(heads * head_size);
}

void AttentionSpec::limit(SplitLimits& limits) const {
  const SplitLimits::Heads kind{.heads = heads, .kv_heads = kv_heads, .head_size = head_size};
  if (std::ranges::count(limits.attention, kind) == 0) limits.attention.push_back(kind);
}

std::string AttentionSpec::settings() const {
  std::string text;
  if (keys != Keys::projected) text += str(" keys ", static_cast<int>(keys), ' ', kv_heads, ' ', head_size);
  if (shared_keys) text += str(" shared ", *shared_keys);
  if (rope != 0) text += str(" rope ", rope, ' ', kv_heads, ' ', head_size);
  if (norms_span_heads) text += " wide norms";
  if (is_gated) text += " gated";
  if (!sinks.empty()) text += " sinks";
  if (scale) text += str(" scale ", *scale);
  return text;
}

}  // namespace longhaul
