#include "kernels/cuda/attention_calls.hpp"

#include <algorithm>
#include <bit>

#include "longhaul/base/arithmetic.hpp"

namespace longhaul::kernels::nvidia {
namespace {

// Flash attention's backward leaves so many tokens between spans in its float32 query gradient. It adds those before a
// span to a query's place within the span, and that is a second offset of 32 bits.
constexpr int64_t kPaddingPerSpan = 128;

// The estimate of memory leaves that padding out, so it must stay small: this is 256 MiB for 32 heads of size 128.
constexpr int64_t kSpansPerCall = 128;

// cuDNN builds a plan for each new length, which takes a good part of a second, and LibTorch keeps them all. So it gets
// only eight lengths from one power of two to the next. From 1,024 those are multiples of 128, and that matters too:
// some releases give NaN gradients where the last block of 128 keys is partial.
int64_t cudnn_share(int64_t tokens, const CudnnLengths& cudnn) {
  const auto most = static_cast<uint64_t>(std::min(tokens, cudnn.longest));
  return static_cast<int64_t>(most - most % std::max<uint64_t>(1, std::bit_floor(most) / 8));
}

}  // namespace

int64_t most_queries(int64_t heads, int64_t head_size, int64_t most_values) {
  return most_values / (heads * round_up(head_size, head_size <= 128 ? 32 : 64));
}

std::vector<AttentionCall> plan_calls(const AttentionMask& mask, CudnnLengths cudnn, int64_t most) {
  cudnn.longest = std::min(cudnn.longest, most);  // flash attention may have to take its place
  const std::vector<int32_t>& queries = mask.queries.offsets;
  const std::vector<int32_t>& keys = mask.keys.offsets;
  std::vector<AttentionCall> calls;
  int64_t first_span = 0, first_query = 0;  // of what is in no call yet
  const auto flash_until = [&](int64_t end) {
    if (end == first_span) return;
    calls.push_back(
        {first_span, end, {first_query, queries[end] - first_query}, {keys[first_span], keys[end] - keys[first_span]}});
    first_span = end;
    first_query = queries[end];
  };

  const int64_t spans = std::ssize(queries) - 1;
  for (int64_t span = 0; span < spans; ++span) {
    const int64_t end = queries[span + 1], height = end - queries[span], width = keys[span + 1] - keys[span];
    const int64_t earlier = span - first_span;
    if (earlier == kSpansPerCall || std::max(end - first_query, earlier * kPaddingPerSpan + height) > most) {
      flash_until(span);
    }

    // cuDNN lines the first query up with the first key, and LibTorch gives it no window.
    const bool plain = !mask.causal || (height == width && (mask.window == 0 || mask.window >= width));
    if (plain && cudnn.shortest > 0 && std::min(height, width) >= cudnn.shortest) {
      flash_until(span);
      const Tokens top{queries[span], cudnn_share(height, cudnn)}, left{keys[span], cudnn_share(width, cudnn)};
      calls.push_back({span, span + 1, top, left, true});
      if (!mask.causal && left.count < width) {
        calls.push_back({span, span + 1, top, {left.begin + left.count, width - left.count}});
      }
      first_query += top.count;
      if (top.count == height) ++first_span;
    }

    for (; end - first_query > most; first_query += most) {  // one span is too long by itself
      const int64_t unseen_keys = mask.causal ? end - first_query - most : 0;
      calls.push_back({span, span + 1, {first_query, most}, {keys[span], width - unseen_keys}});
    }
  }
  flash_until(spans);
  return calls;
}

}  // namespace longhaul::kernels::nvidia
