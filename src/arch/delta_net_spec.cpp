#include <algorithm>

#include "longhaul/arch/ops.hpp"
#include "longhaul/base/delta_tiling.hpp"
#include "longhaul/base/text.hpp"

namespace longhaul {
namespace {

// For each token and head, at the peak of a round of batched products: the scan of the states' gradients. It holds q,
// k, v and the output's gradient; four matrices of a chunk's pairs of tokens; the chunks' states; and their maps, each
// a transition beside a state, twice over.
double floats_of_a_round(const DeltaNetSpec& spec) {
  const int64_t both = spec.key_size + spec.value_size;
  const auto of_a_chunk =
      static_cast<double>(spec.key_size) * (static_cast<double>(spec.value_size) + 2.0 * static_cast<double>(both));
  return static_cast<double>(2 * both + 4 * kDeltaChunk) + of_a_chunk / kDeltaChunk;
}

// The stored rows of these key heads and value heads, as [q | k | v | z] and [b | a].
std::vector<std::vector<HeldRows>> ungrouped_rows(const DeltaNetSpec& spec, const OutputGroup& keys,
                                                  const Share& values) {
  const int64_t group = spec.value_heads / spec.key_heads, count = std::min(group, values.count);
  const int64_t first_key = keys.share.first / spec.key_size, skipped = values.first % group;
  std::vector<std::vector<HeldRows>> held(2);
  const auto add = [&](size_t input, int64_t first, int64_t rows, Sharing sharing) {
    const int64_t stride = spec.inputs[input].outputs / spec.key_heads;
    for (int64_t head = first_key; head < first_key + keys.share.count / spec.key_size; ++head) {
      held[input].push_back(
          {.rows = {.first = head * stride + first, .count = rows, .padded = rows}, .sharing = sharing});
    }
  };
  for (const int64_t part : {0, 1}) add(0, part * spec.key_size, spec.key_size, keys.sharing);
  for (const int64_t part : {0, 1}) {
    add(0, 2 * spec.key_size + (part * group + skipped) * spec.value_size, count * spec.value_size, {});
    add(1, part * group + skipped, count, {});
  }
  return held;
}

}  // namespace

DeltaNetSpec::Params DeltaNetSpec::declare(UnitBuilder& unit) const {
  const OutputGroup keys = unit.own_heads(key_heads, key_size), values = unit.own_heads(value_heads, value_size);
  const OutputGroup gates = unit.own_heads(value_heads, 1);
  return {.inputs = is_grouped_by_key_head ? unit.pick_outputs(inputs, ungrouped_rows(*this, keys, gates.share))
                                           : unit.split_outputs(inputs, {keys, keys, values, values, gates, gates}),
          .output = unit.split_inputs(output, values.share),
          .convolution = unit.convolution(convolution, {keys, keys, values}),
          .log_rate = unit.rates(log_rate, value_heads, Init::decay_rate),
          .step_bias = unit.rates(step_bias, value_heads, Init::time_step),
          .norm = unit.norm(norm),
          .key_heads = keys.share.count / key_size,
          .value_heads = gates.share.count};
}

// What crosses the ring is counted for one long document. The states of several are not kept.
Cost DeltaNetSpec::cost(const Extent& extent) const {
  const int64_t own_keys = kv_share_of(key_heads, 0, extent.tensor_ranks).count;
  const int64_t group = divide_up(value_heads, extent.tensor_ranks * own_keys);
  const auto heads = static_cast<double>(own_keys * group), state = static_cast<double>(key_size * value_size);
  const double out = extent.bytes(heads * static_cast<double>(value_size));

  // After Ulysses a rank has the tokens of all its ranks for some of the heads, which are padded to a whole number.
  const int64_t traded_keys = divide_up(own_keys, extent.ulysses_ranks);
  const double traded_tokens = extent.tokens * extent.ulysses_ranks,
               traded_heads = static_cast<double>(traded_keys * group);
  const double traded_out = traded_tokens * traded_heads * static_cast<double>(value_size) * extent.element;
  const double qkv = traded_tokens * static_cast<double>(2 * traded_keys * key_size) * extent.element + traded_out;
  const double gates = traded_tokens * traded_heads * 2 * sizeof(float);

  // A ring rank has two chunks, and keeps a state and a transition for each.
  const double states = extent.ring_ranks > 1 ? 2 * traded_heads * state * sizeof(float) : 0;
  const double result = out + states * static_cast<double>(key_size + value_size) / static_cast<double>(value_size);
  const double all = result + qkv + gates + out + extent.bytes(2 * heads);  // the last two are z, and b and a

  // The output's gradient takes the place of the output, and q, k and v are convolved again. A CPU makes float32 copies
  // of bfloat16 ones and of their gradient.
  const int64_t at_once = key_heads_at_once(static_cast<int64_t>(traded_tokens), traded_keys, traded_keys * group);
  const double round =
      kMostPadded * traded_tokens * static_cast<double>(at_once * group) * floats_of_a_round(*this) * sizeof(float);
  const double widened = extent.element < sizeof(float) ? 2 * qkv / extent.element * sizeof(float) - out : 0;
  const double scratch = qkv + (extent.on_gpu ? round : widened);

  // Going forward, Ulysses holds q, k and v as projected, as sent and as received. Only a kept output exists by then.
  const double trading = extent.ulysses_ranks > 1 ? 2 * qkv : 0, usual = std::max(scratch, trading - out);

  const double placing = (qkv + gates) * sent_share(extent.ulysses_ranks);
  const double pass = placing + traded_out * sent_share(extent.ulysses_ranks) + states;
  return {.kept = {0, result, all},
          .recomputed = {all, all - result, 0},
          .scratch = {usual, std::max(scratch, trading), usual},
          .sent = {3 * pass, 2 * pass + placing, 2 * pass}};
}

// For each value head a token reads the state twice and writes it once. It meets half of its chunk's tokens in two
// products of a value's size, and for each key head in two of a key's size. The backward pass takes twice that.
double DeltaNetSpec::mixing_flops(double tokens, double /*squared_lengths*/) const {
  const int64_t products =
      3 * value_heads * key_size * value_size + kDeltaChunk * (value_heads * value_size + key_heads * key_size);
  return 6 * tokens * static_cast<double>(products);
}

void DeltaNetSpec::limit(SplitLimits& limits) const {
  const SplitLimits::Heads kind{.heads = value_heads, .kv_heads = key_heads, .head_size = key_size};
  if (std::ranges::count(limits.recurrent, kind) == 0) limits.recurrent.push_back(kind);
}

std::string DeltaNetSpec::settings() const {
  return str(" delta ", key_heads, ' ', key_size, ' ', value_heads, ' ', value_size, ' ', convolution.taps);
}

}  // namespace longhaul
