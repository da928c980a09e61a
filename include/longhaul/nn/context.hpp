#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "longhaul/arch/model_spec.hpp"
#include "longhaul/kernels/device.hpp"
#include "longhaul/plan/token_shard.hpp"

// What a layer is handed besides its weights. Parallelism enters the model only through four seams: the two here,
// DeltaNetCore and ExpertsCore.
namespace longhaul::nn {

using at::Tensor;

// Between the tensor-parallel regions, each tensor rank holds an equal slice of the tokens. The two crossings are each
// other's adjoints. This base class is the one-rank case.
class TensorSplit {
 public:
  virtual ~TensorSplit() = default;

  virtual int rank() const { return 0; }
  virtual int size() const { return 1; }
  virtual Tensor gather(const Tensor& slice) const { return slice; }           // [T/P,C] to [T,C]
  virtual Tensor scatter_sum(const Tensor& partial) const { return partial; }  // [T,C] to [T/P,C]
};

struct AttentionOptions {
  int64_t window = 0;        // 0 for none
  Tensor sinks, grad_sinks;  // [H] wide; either may be undefined. See sinks.hpp
};

// What a core needs for its backward pass, in whatever layout it computed.
struct AttentionSaved {
  kernels::Qkv qkv;
  kernels::Attended result;
};

// Causal attention within the documents of one micro-batch, wherever their tokens are.
class AttentionCore {
 public:
  virtual ~AttentionCore() = default;

  // Returns [T,H,D]. Where `saved` still has a result, that is reused.
  virtual Tensor forward(const kernels::Qkv& qkv, const AttentionOptions& options, AttentionSaved& saved) = 0;
  virtual kernels::Qkv backward(const Tensor& grad_out, const AttentionOptions& options,
                                const AttentionSaved& saved) = 0;
};

// All of each document is on this rank.
class LocalAttention final : public AttentionCore {
 public:
  LocalAttention(const kernels::Device& device, const std::vector<int32_t>& lengths);
  Tensor forward(const kernels::Qkv& qkv, const AttentionOptions& options, AttentionSaved& saved) override;
  kernels::Qkv backward(const Tensor& grad_out, const AttentionOptions& options, const AttentionSaved& saved) override;

 private:
  const kernels::Kernels& kernels_;
  kernels::Segments documents_;
};

kernels::Segments upload_segments(const kernels::Device& device, const std::vector<int32_t>& lengths);
Tensor upload_indices(const kernels::Device& device, const std::vector<int64_t>& indices);

// A TokenShard on the device.
struct MicroBatch {
  // A RoPE at each token; all wide.
  struct Turns {
    Tensor cos, sin;      // [T,frequencies]
    Tensor query_scales;  // [T], or undefined
  };

  MicroBatch(const TokenShard& shard, const std::vector<RopeSpec>& specs, const kernels::Device& device,
             at::ScalarType type);

  Tensor tokens;                      // [T] int64
  Tensor labelled, targets, weights;  // [N] int64, int64 and wide
  Tensor documents;                   // [N] int64
  std::vector<Turns> ropes;
  Tensor dropout_keys;  // [T] int64; undefined without dropout
};

// What a micro-batch's layers hand to later ones besides the hidden states, and the gradients that come back.
struct Carried {
  struct Keys {
    Tensor k, v;            // [T,K,D]
    Tensor grad_k, grad_v;  // wide; undefined until a layer has added to them
  };

  std::map<size_t, Keys> keys;             // by AttentionSpec::shared_keys
  Tensor layer_inputs, grad_layer_inputs;  // [layers,T/P,size]

  const Tensor& layer_input_gradients();  // zeros at first
};

class DeltaNetCore;
class ExpertsCore;
struct RouterTally;
class Totals;

struct Context {
  const kernels::Kernels& kernels;
  const TensorSplit& split;
  AttentionCore& attention;
  DeltaNetCore& delta_net;
  const MicroBatch& batch;
  Carried& carried;
  int64_t mlp_tile_tokens = 0, loss_chunk_tokens = 0;
  bool only_labelled = false;                   // nothing will read the output at other tokens
  const Totals* totals = nullptr;               // of the pass, if it has any
  const ExpertsCore* experts = nullptr;         // null for one rank
  const RouterTally* router_tally = nullptr;    // null where nothing is counted
  std::optional<at::ScalarType> fp8_gradients;  // where the products are in FP8: the type that gradients take there
};

// [first, first + count) of some tokens.
struct TokenTile {
  int64_t first = 0, count = 0;

  Tensor of(const Tensor& tensor) const { return tensor.defined() ? tensor.narrow(0, first, count) : tensor; }
};

// As few tiles of at most `most` as cover the tokens, of about equal size.
std::vector<TokenTile> token_tiles(int64_t tokens, int64_t most);

}  // namespace longhaul::nn
