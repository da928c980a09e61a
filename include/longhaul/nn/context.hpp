#pragma once

#include <cstdint>
#include <vector>

#include "longhaul/config/model_config.hpp"
#include "longhaul/kernels/device.hpp"
#include "longhaul/plan/token_shard.hpp"

// What a layer is handed besides its weights. Parallelism enters the model only through the two seams here.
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

// What a core needs for its backward pass, in whatever layout it computed.
struct AttentionSaved {
  kernels::Qkv qkv;
  kernels::Attended result;
};

// Causal attention within the documents of one micro-batch, wherever their tokens are.
class AttentionCore {
 public:
  virtual ~AttentionCore() = default;

  // Returns [T,H,D]. Where `saved` still has a result, that is reused. `window` is 0 for none.
  virtual Tensor forward(const kernels::Qkv& qkv, int64_t window, AttentionSaved& saved) = 0;
  virtual kernels::Qkv backward(const Tensor& grad_out, int64_t window, const AttentionSaved& saved) = 0;
};

// All of each document is on this rank.
class LocalAttention final : public AttentionCore {
 public:
  LocalAttention(const kernels::Device& device, const std::vector<int32_t>& lengths);
  Tensor forward(const kernels::Qkv& qkv, int64_t window, AttentionSaved& saved) override;
  kernels::Qkv backward(const Tensor& grad_out, int64_t window, const AttentionSaved& saved) override;

 private:
  const kernels::Kernels& kernels_;
  kernels::Segments documents_;
};

kernels::Segments upload_segments(const kernels::Device& device, const std::vector<int32_t>& lengths);
Tensor upload_indices(const kernels::Device& device, const std::vector<int64_t>& indices);

// A TokenShard on the device.
struct MicroBatch {
  MicroBatch(const TokenShard& shard, const RopeConfig& rope, const kernels::Device& device, at::ScalarType type);

  Tensor tokens;                      // [T] int64
  Tensor labelled, targets, weights;  // [N] int64, int64 and wide
  Tensor cos, sin;                    // [T,D/2] wide
  Tensor dropout_keys;                // [T] int64; undefined without dropout
};

struct Context {
  const kernels::Kernels& kernels;
  const TensorSplit& split;
  AttentionCore& attention;
  const MicroBatch& batch;
  int64_t mlp_tile_tokens = 0, loss_chunk_tokens = 0;
  bool dft_loss = false;
  bool only_labelled = false;  // nothing will read the output at other tokens
};

// [first, first + count) of some tokens.
struct TokenTile {
  int64_t first = 0, count = 0;

  Tensor of(const Tensor& tensor) const { return tensor.defined() ? tensor.narrow(0, first, count) : tensor; }
};

// As few tiles of at most `most` as cover the tokens, of about equal size.
std::vector<TokenTile> token_tiles(int64_t tokens, int64_t most);

}  // namespace longhaul::nn
