#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/silu.cuh"

// Gated DeltaNet's convolution, with the SiLU and the norms of queries and keys that follow it.
namespace longhaul::kernels::nvidia {
namespace {

// The tokens whose products with one tap a thread sums.
constexpr int64_t kSummedTokens = 128;

// A token's row as `span` sees it: before its start lies its history, or null.
template <class T>
__device__ __forceinline__ T* input_row(const Convolve& job, int64_t span, int64_t token) {
  const int64_t place = token - job.offsets[span];
  if (place >= 0) return static_cast<T*>(job.qkv.data) + token * job.qkv.stride;
  if (span >= job.continued) return nullptr;
  return static_cast<T*>(job.history) + ((span + 1) * (job.taps - 1) + place) * job.channels;
}

template <class T>
__device__ __forceinline__ float seen_by(const Convolve& job, int64_t token, int tap, int channel) {
  const T* row = input_row<T>(job, job.span_of[token], token - (job.taps - 1) + tap);
  return row == nullptr ? 0.0F : load<T, 1>(row, channel)[0];
}

// A warp takes one head of one token. Going backward, `result` turns from its gradient into that of the sums.
// Asking for only two resident blocks leaves it enough registers on every architecture.
template <class T, bool kBackward>
__global__ void __launch_bounds__(kBlockThreads, 2) convolve_kernel(const Convolve job) {
  const int heads = 2 * job.key_heads + job.value_heads, lane = threadIdx.x % kWarp;
  const int64_t token = item_index() / kWarp / heads;
  if (token >= job.tokens) return;
  const int head = static_cast<int>(item_index() / kWarp % heads);
  const bool is_normed = head < 2 * job.key_heads;
  const int first = is_normed ? head * job.key_size : job.channels - (heads - head) * job.value_size;
  const int end = first + (is_normed ? job.key_size : job.value_size);
  T* result = static_cast<T*>(job.result) + token * job.channels;
  const auto sum_at = [&](int channel) {
    float sum = 0;
    for (int tap = 0; tap < job.taps; ++tap) {
      sum += job.weights[int64_t{tap} * job.channels + channel] * seen_by<T>(job, token, tap, channel);
    }
    return sum;
  };

  float scale = 1, projection = 0;
  if (is_normed) {
    Floats<2> sums{};  // of squares, and of products with the gradient
    for (int channel = first + lane; channel < end; channel += kWarp) {
      const float active = silu(sum_at(channel));
      sums[0] += active * active;
      if constexpr (kBackward) sums[1] += active * load<T, 1>(result, channel)[0];
    }
    sums = reduce_lanes(sums, Sum{}, 1, kWarp);
    scale = rsqrtf(sums[0] + job.epsilon);
    projection = sums[1] * scale * scale;
    if (head < job.key_heads) scale *= rsqrtf(static_cast<float>(job.key_size));
  }
  for (int channel = first + lane; channel < end; channel += kWarp) {
    const float sum = sum_at(channel);
    float value = silu(sum);
    if constexpr (kBackward) value = (load<T, 1>(result, channel)[0] - value * projection) * silu_slope(sum);
    store<T, 1>(result, channel, {{value * scale}});
  }
}

// parts is [blocks of tokens,taps,channels].
template <class T>
__global__ void __launch_bounds__(kBlockThreads) tap_gradient_kernel(const Convolve job, float* parts) {
  const int channel = static_cast<int>(item_index() % job.channels);
  const int tap = static_cast<int>(item_index() / job.channels % job.taps);
  const int64_t first = item_index() / job.channels / job.taps * kSummedTokens;
  if (first >= job.tokens) return;
  float sum = 0;
  for (int64_t token = first; token < first + kSummedTokens && token < job.tokens; ++token) {
    sum += load<T, 1>(job.result, token * job.channels + channel)[0] * seen_by<T>(job, token, tap, channel);
  }
  parts[item_index()] = sum;
}

// A thread takes one value of the tokens, or after them of the history.
template <class T>
__global__ void __launch_bounds__(kBlockThreads) input_gradient_kernel(const Convolve job) {
  const int channel = static_cast<int>(item_index() % job.channels), past = job.taps - 1;
  const int64_t row = item_index() / job.channels, earlier = row - job.tokens;
  if (earlier >= job.continued * past) return;
  const int64_t span = earlier < 0 ? job.span_of[row] : earlier / past;
  const int64_t first = job.offsets[span], end = job.offsets[span + 1];
  const int64_t token = earlier < 0 ? row : first - past + earlier % past;
  float sum = 0;
  for (int64_t reader = token > first ? token : first; reader <= token + past && reader < end; ++reader) {
    sum += job.weights[(past + token - reader) * job.channels + channel] *
           load<T, 1>(job.result, reader * job.channels + channel)[0];
  }
  store<T, 1>(input_row<T>(job, span, token), channel, {{sum}});
}

}  // namespace

void enqueue(const Queue& queue, const Convolve& job) {
  if (job.tokens == 0) return;
  with_type(job.element, [&]<class T>() {
    launch_over(queue, "convolve", job.backward ? convolve_kernel<T, true> : convolve_kernel<T, false>,
                job.tokens * (2 * job.key_heads + job.value_heads) * kWarp, job);
    if (!job.backward) return;
    if (job.grad_weights != nullptr) {
      const int64_t blocks = divide_up(job.tokens, kSummedTokens);
      const int weights = job.taps * job.channels;
      auto* parts = scratch<float>(queue, blocks * weights);
      launch_over(queue, "tap_gradient", tap_gradient_kernel<T>, blocks * weights, job, parts);
      add_rows(queue, parts, blocks, weights, job.grad_weights);
    }
    launch_over(queue, "input_gradient", input_gradient_kernel<T>,
                (job.tokens + job.continued * (job.taps - 1)) * job.channels, job);
  });
}

}  // namespace longhaul::kernels::nvidia
