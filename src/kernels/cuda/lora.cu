#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/lora_jobs.hpp"
#include "kernels/dropout_mask.hpp"

// A thread works on a few tokens or a few rows of a down matrix at once, so that each value that it loads or masks
// serves several sums. Past the last token or row it repeats that one, and stores nothing.
namespace longhaul::kernels::nvidia {
namespace {

constexpr int kTokens = 4, kRows = 8;
static_assert(kTokens * kRows == kWarp);

constexpr int64_t kFewestTokensInPart = 16;

// Up to kRows rows of one adapter's down matrix, counted among those of all adapters.
struct Band {
  int adapter, first, count;

  __device__ int row(int index) const { return first + (index < count ? index : count - 1); }
};

constexpr int bands_of(const Adapters& all) { return all.count * static_cast<int>(divide_up(all.rank, kRows)); }

__device__ __forceinline__ Band band_at(const Adapters& all, int index) {
  const int each = bands_of(all) / all.count, adapter = index / each, skipped = index % each * kRows;
  return {adapter, adapter * all.rank + skipped, all.rank - skipped < kRows ? all.rank - skipped : kRows};
}

// An index that is not a constant would move the whole job to local memory.
__device__ __forceinline__ uint64_t key_of(const Adapters& all, int adapter) {
  static_assert(kMostAdapters == 4);
  return adapter == 0 ? all.keys[0] : adapter == 1 ? all.keys[1] : adapter == 2 ? all.keys[2] : all.keys[3];
}

__device__ __forceinline__ int64_t token_at(const Adapters& all, int64_t token) {
  return token < all.tokens ? token : all.tokens - 1;
}

template <int N>
__device__ __forceinline__ Floats<N> dropped(Floats<N> values, const Adapters& all, uint64_t row_key, int64_t channel) {
  const auto column = static_cast<uint32_t>(all.first_column + channel);
  for (int i = 0; i < N; ++i) {
    if (!dropout_keeps(row_key, column + i, all.threshold)) values[i] = 0;
  }
  return values;
}

// Lane i receives the warp's sum of values[i]. At each step a lane hands over the half that its partner will keep.
template <int Half>
__device__ __forceinline__ float sum_for_own_lane(Floats<kWarp>& values, int lane) {
  const bool is_upper = (lane & Half) != 0;
#pragma unroll
  for (int i = 0; i < Half; ++i) {
    const float lower = values[i], upper = values[i + Half];
    values[i] = (is_upper ? upper : lower) + from_partner(is_upper ? lower : upper, Half);
  }
  if constexpr (Half == 1) {
    return values[0];
  } else {
    return sum_for_own_lane<Half / 2>(values, lane);
  }
}

// A warp takes kTokens tokens and one band, and its lanes share the channels.
template <class T, int N>
__global__ void __launch_bounds__(kBlockThreads) lora_inner_kernel(const LoraInner job) {
  const Adapters& all = job.adapters;
  const int lane = static_cast<int>(threadIdx.x) % kWarp;
  const int64_t warp = item_index() / kWarp, first_token = warp / bands_of(all) * kTokens;
  if (first_token >= all.tokens) return;
  const Band band = band_at(all, static_cast<int>(warp % bands_of(all)));
  uint64_t row_keys[kTokens];
#pragma unroll
  for (int t = 0; t < kTokens; ++t) {
    row_keys[t] = dropout_row_key(all.token_keys[token_at(all, first_token + t)], key_of(all, band.adapter));
  }
  Floats<kWarp> sums{};
  for (int64_t channel = int64_t{lane} * N; channel < all.channels; channel += int64_t{kWarp} * N) {
    Floats<N> kept[kTokens];
#pragma unroll
    for (int t = 0; t < kTokens; ++t) {
      const int64_t index = token_at(all, first_token + t) * all.channels + channel;
      kept[t] = dropped(load<T, N>(job.input, index), all, row_keys[t], channel);
    }
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      const Floats<N> weights = load<T, N>(job.down, band.row(r) * all.channels + channel);
#pragma unroll
      for (int t = 0; t < kTokens; ++t) {
        for (int i = 0; i < N; ++i) sums[t * kRows + r] += kept[t][i] * weights[i];
      }
    }
  }
  const Floats<1> sum{{job.scale * sum_for_own_lane<kWarp / 2>(sums, lane)}};
  const int64_t token = first_token + lane / kRows;
  if (token >= all.tokens || lane % kRows >= band.count) return;
  store<T, 1>(job.inner, token * all.count * all.rank + band.first + lane % kRows, sum);
}

// A thread takes one pack of kTokens tokens.
template <class T, int N>
__global__ void __launch_bounds__(kBlockThreads) lora_input_gradient_kernel(const LoraInputGradient job) {
  const Adapters& all = job.adapters;
  const int64_t packs = all.channels / N, first_token = item_index() / packs * kTokens;
  const int64_t channel = item_index() % packs * N;
  if (first_token >= all.tokens) return;
  Floats<N> totals[kTokens] = {};
#pragma unroll
  for (int t = 0; t < kTokens; ++t) {
    if (job.add) totals[t] = load<T, N>(job.grad_input, token_at(all, first_token + t) * all.channels + channel);
  }
  for (int adapter = 0; adapter < all.count; ++adapter) {
    Floats<N> sums[kTokens] = {};
#pragma unroll 4
    for (int row = adapter * all.rank; row < (adapter + 1) * all.rank; ++row) {
      const Floats<N> weights = load<T, N>(job.down, row * all.channels + channel);
#pragma unroll
      for (int t = 0; t < kTokens; ++t) {
        const float grad = load<T, 1>(job.grad_inner, token_at(all, first_token + t) * all.count * all.rank + row)[0];
        for (int i = 0; i < N; ++i) sums[t][i] += grad * weights[i];
      }
    }
#pragma unroll
    for (int t = 0; t < kTokens; ++t) {
      const uint64_t row_key = dropout_row_key(all.token_keys[token_at(all, first_token + t)], key_of(all, adapter));
      const Floats<N> kept = dropped(sums[t], all, row_key, channel);
      for (int i = 0; i < N; ++i) totals[t][i] += kept[i];
    }
  }
#pragma unroll
  for (int t = 0; t < kTokens; ++t) {
    if (first_token + t < all.tokens)
      store<T, N>(job.grad_input, (first_token + t) * all.channels + channel, totals[t]);
  }
}

// A thread takes one pack of one band, and sums over every `parts`-th token.
template <class T, int N>
__global__ void __launch_bounds__(kBlockThreads)
    lora_down_gradient_kernel(const LoraDownGradient job, int64_t parts, float* of_part) {
  const Adapters& all = job.adapters;
  const int64_t packs = all.channels / N, channel = item_index() % packs * N;
  const int64_t part = item_index() / packs / bands_of(all), rows = int64_t{all.count} * all.rank;
  if (part >= parts) return;
  const Band band = band_at(all, static_cast<int>(item_index() / packs % bands_of(all)));
  const uint64_t key = key_of(all, band.adapter);
  Floats<N> sums[kRows] = {};
#pragma unroll 2
  for (int64_t token = part; token < all.tokens; token += parts) {
    const Floats<N> kept = dropped(load<T, N>(job.input, token * all.channels + channel), all,
                                   dropout_row_key(all.token_keys[token], key), channel);
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      const float grad = load<T, 1>(job.grad_inner, token * rows + band.row(r))[0];
      for (int i = 0; i < N; ++i) sums[r][i] += grad * kept[i];
    }
  }
#pragma unroll
  for (int r = 0; r < kRows; ++r) {
    if (r < band.count) store<float, N>(of_part, (part * rows + band.first + r) * all.channels + channel, sums[r]);
  }
}

}  // namespace

void enqueue(const Queue& queue, const LoraInner& job) {
  const Adapters& all = job.adapters;
  with_packs(all.element, {job.input, job.down}, {all.channels}, [&]<class T, int N>() {
    launch_over(queue, "lora_inner", lora_inner_kernel<T, N>, divide_up(all.tokens, kTokens) * bands_of(all) * kWarp,
                job);
  });
}

void enqueue(const Queue& queue, const LoraInputGradient& job) {
  const Adapters& all = job.adapters;
  with_packs(all.element, {job.down, job.grad_input}, {all.channels}, [&]<class T, int N>() {
    launch_over(queue, "lora_input_gradient", lora_input_gradient_kernel<T, N>,
                divide_up(all.tokens, kTokens) * (all.channels / N), job);
  });
}

void enqueue(const Queue& queue, const LoraDownGradient& job) {
  const Adapters& all = job.adapters;
  if (all.tokens == 0) return;
  const int64_t values = all.channels * all.count * all.rank;
  with_packs(all.element, {job.input}, {all.channels}, [&]<class T, int N>() {
    // As many parts as run at once: the registers allow two blocks on a multiprocessor.
    const int64_t threads = all.channels / N * bands_of(all), room = int64_t{queue.multiprocessors} * 2 * kBlockThreads;
    const int64_t parts = std::clamp<int64_t>(room / threads, 1, divide_up(all.tokens, kFewestTokensInPart));
    auto* of_part = scratch<float>(queue, parts * values);
    launch_over(queue, "lora_down_gradient", lora_down_gradient_kernel<T, N>, parts * threads, job, parts, of_part);
    add_rows(queue, of_part, parts, static_cast<int>(values), job.grad_down);
  });
}

}  // namespace longhaul::kernels::nvidia
