#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "longhaul/arch/cost.hpp"
#include "longhaul/arch/experts_spec.hpp"
#include "longhaul/arch/mlp_spec.hpp"
#include "longhaul/arch/modules.hpp"

// The kinds of op. Each declares here, once, its parameters, its cost, what a layout must divide, and those of its
// settings in which it differs from Llama's. nn/ has an Op for each.
namespace longhaul {

struct AttentionSpec {
  enum class Keys {
    projected,    // the inputs give [queries | keys | values]
    also_values,  // [queries | keys]; the values start as the keys do
    borrowed      // [queries]; keys and values are an earlier layer's
  };

  struct Params {
    LinearParams inputs, output;
    std::optional<NormParams> q_norm, k_norm;
    int64_t heads = 0, kv_heads = 0;  // of this rank
    int64_t first_query_channel = 0, first_key_channel = 0;
    std::optional<ParamId> sinks;  // [heads]
  };

  static constexpr OpTraits kTraits{.replays = true};

  int64_t heads = 0, kv_heads = 0, head_size = 0;
  std::vector<LinearSpec> inputs;
  LinearSpec output;
  Keys keys = Keys::projected;
  std::optional<size_t> shared_keys;       // names the keys and values that this layer lends, or borrows
  std::optional<NormSpec> q_norm, k_norm;  // of each head, before RoPE
  bool norms_span_heads = false;           // those two take all heads as one vector instead
  std::optional<double> value_epsilon;     // with it, each head of values gets an RMSNorm without a weight
  size_t rope = 0;                         // among the model's
  std::optional<double> scale;             // of the scores, if not one over the root of head_size
  int64_t window = 0;                      // 0 for full attention
  // The first input has a gate after each head's query, and the output is multiplied by the gate's sigmoid. The op gets
  // [gates | queries | ...].
  bool is_gated = false;
  std::string sinks;  // if named, a score for each head that joins the softmax's denominator and has no value

  bool lends_keys() const { return shared_keys && keys != Keys::borrowed; }

  Params declare(UnitBuilder& unit) const;
  Cost cost(const Extent& extent) const;
  double mixing_flops(double tokens, double squared_lengths) const;
  void limit(SplitLimits& limits) const;
  std::string settings() const;
};

// Attention whose queries, keys and values are expanded from narrow latents. A query or key is [plain | turned], and
// only the second part takes RoPE. All heads share that part of the key.
struct LatentAttentionSpec {
  // norm(projection(x)).
  struct Latent {
    LinearSpec projection;
    NormSpec norm;
  };

  struct Params {
    struct Latent {
      LinearParams projection;
      NormParams norm;
    };

    std::optional<Latent> query_latent;
    LinearParams queries;
    Latent key_latent;
    LinearParams keys_and_values, output;
    int64_t heads = 0;  // of this rank
  };

  static constexpr OpTraits kTraits{.replays = true};

  int64_t heads = 0, plain_size = 0, turned_size = 0, value_size = 0;
  std::optional<Latent> query_latent;  // without it, the queries come straight from the input
  LinearSpec queries;
  Latent key_latent;           // its projection gives [latent | the key's turned part]
  LinearSpec keys_and_values;  // [the key's plain part | value] for each head
  LinearSpec output;
  bool turns_neighbours = false;  // channel 2i turns with 2i + 1
  double scale = 1;               // of the scores

  int64_t padded_size() const;  // zeros give queries, keys and values this one size

  Params declare(UnitBuilder& unit) const;
  Cost cost(const Extent& extent) const;
  double mixing_flops(double tokens, double squared_lengths) const;
  void limit(SplitLimits& limits) const;
  std::string settings() const;
};

// Gated DeltaNet. Queries, keys and values pass a causal convolution and SiLU, and queries and keys get length 1. Each
// value head has a state S, which is zero where a document starts. For each token:
//   S *= exp(-exp(log_rate) * softplus(a + step_bias));  S += k (sigmoid(b) (v - S'k))';  o = S'q / sqrt(key_size).
// The result is output(norm(o) * SiLU(z)).
struct DeltaNetSpec {
  struct Params {
    LinearParams inputs, output;             // the inputs give [q | k | v | z | b | a], for this rank's heads
    ParamId convolution = 0;                 // [q | k | v channels, taps]
    ParamId log_rate = 0, step_bias = 0;     // [value_heads]; wide even in a bfloat16 run, and not contiguous
    NormParams norm;                         // [value_size]
    int64_t key_heads = 0, value_heads = 0;  // of this rank
  };

  // With heads of 128 a GPU's batched products come to 96 MFLOP for each chunk and head, the scans and the backward
  // pass's recomputing included, where mixing_flops counts 23.
  static constexpr OpTraits kTraits{.replays = true, .wide_mixing = 96.0 / 23};

  int64_t key_heads = 0, value_heads = 0;  // neighbouring value heads share a key head, which has the query too
  int64_t key_size = 0, value_size = 0;
  std::vector<LinearSpec> inputs;  // they give [q | k | v], z, b and a
  // Instead, two inputs give [q | k | v | z] and [b | a] for each key head, with its value heads.
  bool is_grouped_by_key_head = false;
  LinearSpec output;
  ConvolutionSpec convolution;
  std::string log_rate, step_bias;  // the names of A_log and dt_bias
  NormSpec norm;                    // of each value head

  Params declare(UnitBuilder& unit) const;
  Cost cost(const Extent& extent) const;
  double mixing_flops(double tokens, double squared_lengths) const;
  void limit(SplitLimits& limits) const;
  std::string settings() const;
};

// output(activation(gate) * this layer's own input); see LayerInputsSpec.
struct LayerInputGateSpec {
  struct Params {
    LinearParams gate, output;
  };

  static constexpr OpTraits kTraits{.is_split = false};

  LinearSpec gate, output;
  Activation activation = Activation::gelu;
  int64_t layer = 0;

  Params declare(UnitBuilder& unit) const;
  Cost cost(const Extent& extent) const;
  static double mixing_flops(double /*tokens*/, double /*squared_lengths*/) { return 0; }
  static void limit(SplitLimits& /*limits*/) {}
  std::string settings() const;
};

template <class... Specs>
struct OpKinds {
  using Spec = std::variant<Specs...>;
  using Params = std::variant<typename Specs::Params...>;
};
using Ops = OpKinds<AttentionSpec, LatentAttentionSpec, DeltaNetSpec, MlpSpec, ExpertsSpec, LayerInputGateSpec>;
using OpSpec = Ops::Spec;
using OpParams = Ops::Params;

inline OpTraits traits_of(const OpSpec& op) {
  return std::visit([](const auto& kind) { return kind.kTraits; }, op);
}

}  // namespace longhaul
