#pragma once

#include <cstdint>
#include <vector>

#include "longhaul/base/box.hpp"

// The parameters that one rank holds. Loading, sharding, clipping, saving and the memory estimate derive from these.
namespace longhaul {

// Which tensor rank the parameters are declared for.
struct TensorRank {
  int rank = 0, size = 1;
};

// Likewise for the ranks that divide a layer's experts.
struct ExpertRank {
  int rank = 0, size = 1;
};

// One rank's share of a dimension that the tensor ranks split.
struct Share {
  int64_t first = 0, count = 0;
  int64_t padded = 0;  // the same on every rank
};
Share share_of(int64_t total, int rank, int ranks);

// In heads. With fewer key/value heads than ranks, neighbouring ranks hold copies of one.
Share kv_share_of(int64_t kv_heads, int rank, int ranks);

// Besides the data and sequence ranks, who else holds the same values. Each holder's gradient is partial.
struct Sharing {
  enum Holders { nobody, tensor_ranks, kv_head_ranks, pipeline_ends };

  Holders holders = nobody;
  int copies = 0;  // for kv_head_ranks: how many neighbouring tensor ranks hold the head

  bool operator==(const Sharing&) const = default;
};

inline constexpr Sharing kEveryTensorRank{.holders = Sharing::tensor_ranks};

enum class TensorRole {
  linear,
  expert,  // the matrices of a layer's experts, one below the other
  router,
  bias,
  norm,
  table,
  adapter,
  buffer,       // never trains
  convolution,  // [channels,1,taps]
  rate          // a vector that sets how fast a state decays
};

enum class Init {
  normal,
  zeros,
  ones,
  uniform,     // within one over the root of the inputs, as PEFT's
  decay_rate,  // the logarithm of a rate from 1 to 16, as in Mamba 2
  time_step    // what softplus turns into a step from 0.001 to 0.1, likewise
};

// How a frozen tensor is held between its uses; see arch/packed_layout.hpp.
struct WeightFormat {
  enum class Encoding { plain, bfloat16, fp8, mxfp4, nf4, fp4 };  // the first is the compute type

  Encoding encoding = Encoding::plain;
  int64_t block = 0;  // consecutive values that share a scale

  // bitsandbytes' blocks run on from row to row, through a matrix of so many rows. With 0, each row starts a block.
  int64_t matrix_rows = 0;
  bool quantizes_scales = false;  // to 8 bits

  bool is_plain() const { return encoding == Encoding::plain; }
};

// This rank's box of one Hugging Face tensor.
struct Part {
  TensorInfo tensor;
  TensorRole role = TensorRole::linear;
  Box box;
  int64_t padded_rows = 0;
  Sharing sharing;
  Init init = Init::normal;
  bool keeps_float32 = false;  // in a bfloat16 run
  WeightFormat format;
};

// Among the data and sequence ranks, which hold the same values: all, or those of one expert rank.
enum class Owners { dense, experts };

// A matrix or vector that layers compute with: parts stacked by rows, so that Q, K and V take one GEMM.
// Zeros pad each part to the same size on every tensor rank.
struct ParamSpec {
  std::vector<Part> parts;
  int64_t padded_columns = 1;
  bool trains = true;
  Owners owners = Owners::dense;
  double active_share = 1;  // that a token passes through: of experts' parameters, those chosen over all

  TensorRole role() const { return parts.front().role; }
  bool is_vector() const { return parts.front().tensor.shape.size() == 1; }
  bool keeps_float32() const { return parts.front().keeps_float32; }  // two columns then make room for its bits
  bool is_packed() const;  // some part is not plain, so it is expanded for each use
  int64_t padded_rows() const;
  int64_t size() const { return padded_rows() * padded_columns; }
  int64_t active_size() const;
  std::vector<int64_t> shape() const;
};

using ParamId = size_t;

// Parameters that are gathered, used and released together.
struct UnitSpec {
  std::vector<ParamSpec> params;
};

}  // namespace longhaul
