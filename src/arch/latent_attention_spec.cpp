#include <algorithm>

#include "longhaul/arch/ops.hpp"
#include "longhaul/base/text.hpp"

namespace longhaul {
namespace {

// What the kernels and the sequence ranks see.
AttentionSpec core_of(const LatentAttentionSpec& spec) {
  return {.heads = spec.heads, .kv_heads = spec.heads, .head_size = spec.padded_size()};
}

}  // namespace

int64_t LatentAttentionSpec::padded_size() const { return std::max(plain_size + turned_size, value_size); }

// Every tensor rank makes the whole latents, and expands them for its own heads.
LatentAttentionSpec::Params LatentAttentionSpec::declare(UnitBuilder& unit) const {
  const auto declared = [&](const Latent& latent) {
    return Params::Latent{.projection = unit.whole(latent.projection), .norm = unit.norm(latent.norm)};
  };
  return {.query_latent = query_latent ? std::optional(declared(*query_latent)) : std::nullopt,
          .queries = unit.split_outputs({queries}, {unit.own_heads(heads, plain_size + turned_size)}),
          .key_latent = declared(key_latent),
          .keys_and_values = unit.split_outputs({keys_and_values}, {unit.own_heads(heads, plain_size + value_size)}),
          .output = unit.split_inputs(output, unit.own_heads(heads, value_size).share),
          .heads = unit.own_share(heads).count};
}

// Besides what attention keeps, it keeps the latents before their norms.
Cost LatentAttentionSpec::cost(const Extent& extent) const {
  const double latents =
      extent.bytes(static_cast<double>(key_latent.norm.size + (query_latent ? query_latent->norm.size : 0)));
  Cost total = core_of(*this).cost(extent);
  total.kept += {.everything = latents};
  total.recomputed += {.input = latents, .attention = latents};
  return total;
}

// As in attention, but half of the products are of a key's size and half of a value's. The zeros do not count.
double LatentAttentionSpec::mixing_flops(double /*tokens*/, double squared_lengths) const {
  return 6 * (squared_lengths / 2) * static_cast<double>(heads * (plain_size + turned_size + value_size));
}

void LatentAttentionSpec::limit(SplitLimits& limits) const { core_of(*this).limit(limits); }

std::string LatentAttentionSpec::settings() const {
  return str(" latent ", heads, ' ', query_latent ? query_latent->norm.size : 0, ' ', key_latent.norm.size, ' ',
             plain_size, ' ', turned_size, ' ', value_size, ' ', turns_neighbours, output.bias, ' ', scale);
}

}  // namespace longhaul
