#pragma once

#include <cstdint>
#include <vector>

#include "longhaul/kernels/kernels.hpp"

// How attention over packed spans is shared among calls to flash attention and to cuDNN.
namespace longhaul::kernels::nvidia {

struct Tokens {
  int64_t begin = 0, count = 0;

  Tensor of(const Tensor& tensor, int64_t dimension = 0) const { return tensor.narrow(dimension, begin, count); }
};

// Spans `first_span` to `end_span`, as far as they lie within these tokens. Flash attention can make any call.
struct AttentionCall {
  int64_t first_span = 0, end_span = 0;
  Tokens queries, keys;
  bool suits_cudnn = false;  // one span without a window, and square if causal
};

// cuDNN takes the first tokens, at most `longest`, of each span of at least `shortest`. 0 for no span.
struct CudnnLengths {
  int64_t shortest = 0, longest = 0;
};

// Flash attention's backward finds a span in its float32 copy of the queries by a 32-bit offset, with the heads padded.
int64_t most_queries(int64_t heads, int64_t head_size, int64_t most_values = INT32_MAX);

// In the order of the queries, at most `most` a call. A call has the queries of the call before it, or the next ones.
// Its keys follow those of each earlier call, or include them.
std::vector<AttentionCall> plan_calls(const AttentionMask& mask, CudnnLengths cudnn, int64_t most);

}  // namespace longhaul::kernels::nvidia
