#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/rms.cuh"

// A team of `lanes` neighbouring threads, a power of two, works on one head of one token. Each thread owns up to kOwned
// pairs of its channels. The pairs that turn come first; the other channels are paired too, half with half.
namespace longhaul::kernels::nvidia {
namespace {

constexpr int kOwned = kLargestHead / 2 / kWarp;

template <int N>
struct Pair {
  Floats<N> half[2];
};

// Some of each token's heads, of which the query heads come first and the key heads next.
struct HeadRange {
  int first, count;
};

// Which head a thread works on. Threads past the last head still take part in the shuffles.
struct Seat {
  __device__ Seat(const Rotation& job, HeadRange range, int64_t team)
      : token(team / range.count),
        head(range.first + static_cast<int>(team - token * range.count)),
        is_key(head >= job.heads) {}

  // Where the head starts in a tensor whose own heads start at number `first`.
  __device__ int64_t in(const Rotation& job, const Heads& heads, int first = 0) const {
    return token * heads.stride + (head - first) * job.head_size;
  }
  __device__ const void* source(const Rotation& job) const { return is_key ? job.k.data : job.q.data; }
  __device__ int64_t in_source(const Rotation& job) const {
    return is_key ? in(job, job.k, job.heads) : in(job, job.q);
  }

  int64_t token;
  int head;
  bool is_key;
};

// The first channels of the two halves of a Pair.
struct Channels {
  int at[2];
};

// Calls visit(slot, channels) for each of this thread's packs. Unrolled, so that arrays of slots stay in registers.
template <int N, class Visit>
__device__ __forceinline__ void for_each_owned(const Rotation& job, int lanes, Visit visit) {
#pragma unroll
  for (int slot = 0; slot < kOwned / N; ++slot) {
    const int pair = (slot * lanes + (threadIdx.x & (lanes - 1))) * N;
    if (pair >= job.head_size / 2) continue;
    const bool turns = pair < job.frequencies;
    visit(slot, Channels{{pair + (turns ? 0 : job.frequencies), pair + (turns ? job.frequencies : job.head_size / 2)}});
  }
}

template <class T, int N>
__device__ __forceinline__ Pair<N> load_pair(const void* base, int64_t head, Channels channels) {
  return {{load<T, N>(base, head + channels.at[0]), load<T, N>(base, head + channels.at[1])}};
}

template <class T, int N>
__device__ __forceinline__ void store_pair(void* base, int64_t head, Channels channels, const Pair<N>& pair) {
  store<T, N>(base, head + channels.at[0], pair.half[0]);
  store<T, N>(base, head + channels.at[1], pair.half[1]);
}

template <class T, int N>
__device__ __forceinline__ Pair<N> load_gains(const Rotation& job, const Seat& seat, Channels channels) {
  const void* weight = seat.is_key ? job.k_norm : job.q_norm;
  Pair<N> gains{};
  if (weight != nullptr) gains = load_pair<T, N>(weight, 0, channels);
  for (Floats<N>& half : gains.half) {
    for (int i = 0; i < N; ++i) half[i] += job.weight_offset;
  }
  return gains;
}

// Also scales a query. `direction` is 1, or -1 for the adjoint.
template <int N>
__device__ __forceinline__ Pair<N> turn(const Rotation& job, const Seat& seat, Channels channels, Pair<N> pair,
                                        float direction) {
  if (channels.at[0] < job.frequencies) {
    const int64_t index = seat.token * job.frequencies + channels.at[0];
    const Floats<N> cos = load<float, N>(job.cos, index), sin = load<float, N>(job.sin, index);
    for (int i = 0; i < N; ++i) {
      const float x = pair.half[0][i], y = pair.half[1][i];
      pair.half[0][i] = x * cos[i] - y * (direction * sin[i]);
      pair.half[1][i] = y * cos[i] + x * (direction * sin[i]);
    }
  }
  if (seat.is_key) return pair;
  const float factor = job.query_scale * (job.query_scales != nullptr ? job.query_scales[seat.token] : 1.0F);
  for (Floats<N>& half : pair.half) {
    for (int i = 0; i < N; ++i) half[i] *= factor;
  }
  return pair;
}

// A key head's team also copies the value head of the same number, which saves a launch.
template <class T, int N>
__device__ __forceinline__ void copy_value(const Rotation& job, const Seat& seat, Channels channels) {
  if (!seat.is_key || job.v.data == nullptr) return;
  store_pair<T, N>(job.to.data, seat.in(job, job.to, -job.kv_heads), channels,
                   load_pair<T, N>(job.v.data, seat.in(job, job.v, job.heads), channels));
}

template <class T, int N>
__global__ void __launch_bounds__(kBlockThreads) rotate_kernel(const Rotation job, int lanes, float direction) {
  const Seat seat(job, {0, job.heads + job.kv_heads}, int64_t{blockIdx.x} * (blockDim.x / lanes) + threadIdx.x / lanes);
  const bool seated = seat.token < job.tokens;
  Pair<N> pairs[kOwned / N] = {};
  float squares = 0;
  if (seated) {
    for_each_owned<N>(job, lanes, [&](int slot, Channels channels) {
      pairs[slot] = load_pair<T, N>(seat.source(job), seat.in_source(job), channels);
      for (const Floats<N>& half : pairs[slot].half) {
        for (int i = 0; i < N; ++i) squares += half[i] * half[i];
      }
    });
  }
  if (job.normed) squares = reduce_lanes(squares, Sum{}, 1, lanes);
  if (!seated) return;
  for_each_owned<N>(job, lanes, [&](int slot, Channels channels) {
    Pair<N>& pair = pairs[slot];
    if (job.normed) {
      const float scale = inverse_rms(squares, job.head_size, job.epsilon);
      const Pair<N> weight = load_gains<T, N>(job, seat, channels);
      for (int h = 0; h < 2; ++h) {
        for (int i = 0; i < N; ++i) pair.half[h][i] *= scale * weight.half[h][i];
      }
    }
    store_pair<T, N>(job.to.data, seat.in(job, job.to), channels, turn(job, seat, channels, pair, direction));
    copy_value<T, N>(job, seat, channels);
  });
}

// Sums the teams' shares of the weight's gradient into this block's row of of_block [blocks,head_size].
template <int N>
__device__ __forceinline__ void sum_teams(const Rotation& job, int lanes, Pair<N> (&shares)[kOwned / N],
                                          float* of_block) {
  __shared__ float of_warp[kBlockThreads / kWarp][kLargestHead];
#pragma unroll
  for (Pair<N>& share : shares) {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const Floats<2> sums = reduce_lanes(Floats<2>{{share.half[0][i], share.half[1][i]}}, Sum{}, lanes, kWarp);
      share.half[0][i] = sums[0];
      share.half[1][i] = sums[1];
    }
  }
  if (static_cast<int>(threadIdx.x % kWarp) < lanes) {
    for_each_owned<N>(job, lanes, [&](int slot, Channels channels) {
      for (int h = 0; h < 2; ++h) {
        for (int i = 0; i < N; ++i) {
          of_warp[threadIdx.x / kWarp][channels.at[h] + i] = shares[slot].half[h][i];
        }
      }
    });
  }
  __syncthreads();
  for (int channel = threadIdx.x; channel < job.head_size; channel += kBlockThreads) {
    float sum = 0;
    for (const auto& sums : of_warp) sum += sums[channel];
    of_block[int64_t{blockIdx.x} * job.head_size + channel] = sum;
  }
}

constexpr int kResidentBlocks = 2;

// The first `query_blocks` work on query heads and the rest on key heads, so that each sums one weight's gradient.
template <class T, int N>
__global__ void __launch_bounds__(kBlockThreads, N == 1 ? 1 : kResidentBlocks)
    rotate_normed_backward_kernel(const Rotation job, const Heads before, int lanes, unsigned query_blocks,
                                  float* of_block) {
  const bool keys = blockIdx.x >= query_blocks;
  const HeadRange range = keys ? HeadRange{job.heads, job.kv_heads} : HeadRange{0, job.heads};
  const unsigned block = keys ? blockIdx.x - query_blocks : blockIdx.x;
  const unsigned blocks = keys ? gridDim.x - query_blocks : query_blocks, teams = kBlockThreads / lanes;
  Pair<N> grad_weight[kOwned / N] = {};
  for (int64_t first = block * teams; first < job.tokens * range.count; first += blocks * teams) {
    const Seat seat(job, range, first + threadIdx.x / lanes);
    const bool seated = seat.token < job.tokens;
    Pair<N> grads[kOwned / N] = {}, inputs[kOwned / N] = {};
    float squares = 0, dot = 0;
    if (seated) {
      for_each_owned<N>(job, lanes, [&](int slot, Channels channels) {
        const Pair<N>& input = inputs[slot] = load_pair<T, N>(before.data, seat.in(job, before), channels);
        grads[slot] = turn(job, seat, channels, load_pair<T, N>(seat.source(job), seat.in_source(job), channels), -1);
        const Pair<N> weight = load_gains<T, N>(job, seat, channels);
        for (int h = 0; h < 2; ++h) {
          for (int i = 0; i < N; ++i) {
            squares += input.half[h][i] * input.half[h][i];
            dot += grads[slot].half[h][i] * weight.half[h][i] * input.half[h][i];
          }
        }
      });
    }
    const RmsGradient gradient(reduce_lanes(Floats<2>{{squares, dot}}, Sum{}, 1, lanes), job.head_size, job.epsilon);
    if (!seated) continue;
    for_each_owned<N>(job, lanes, [&](int slot, Channels channels) {
      const Pair<N> weight = load_gains<T, N>(job, seat, channels);
      Pair<N> grad_input;
      for (int h = 0; h < 2; ++h) {
        for (int i = 0; i < N; ++i) {
          const float grad = grads[slot].half[h][i], input = inputs[slot].half[h][i];
          grad_input.half[h][i] = gradient.of_input(grad, input, weight.half[h][i]);
          grad_weight[slot].half[h][i] += gradient.of_weight(grad, input);
        }
      }
      store_pair<T, N>(job.to.data, seat.in(job, job.to), channels, grad_input);
      copy_value<T, N>(job, seat, channels);
    });
  }
  if (of_block != nullptr) sum_teams<N>(job, lanes, grad_weight, of_block);
}

// Calls action<T, N>(lanes).
template <class Action>
void with_teams(const Rotation& job, const Heads& before, const Action& action) {
  with_packs(
      job.element,
      {job.q.data, job.k.data, job.v.data, job.to.data, before.data, job.cos, job.sin, job.q_norm, job.k_norm},
      {job.head_size / 2, job.frequencies, job.q.stride, job.k.stride, job.v.stride, job.to.stride, before.stride},
      [&]<class T, int N>() {
        int lanes = 1;
        while (lanes < kWarp && lanes * N < job.head_size / 2) lanes *= 2;
        action.template operator()<T, N>(lanes);
      });
}

void rotate(const Queue& queue, const Rotation& job, float direction) {
  with_teams(job, Heads{}, [&]<class T, int N>(int lanes) {
    launch_over(queue, "rope", rotate_kernel<T, N>, job.tokens * (job.heads + job.kv_heads) * lanes, job, lanes,
                direction);
  });
}

}  // namespace

void enqueue(const Queue& queue, const Rotation& job) { rotate(queue, job, 1); }

void enqueue(const Queue& queue, const RotationBackward& backward) {
  const Rotation& job = backward.rotation;
  if (!job.normed) return rotate(queue, job, -1);
  if (job.tokens == 0 || job.heads == 0) return;
  with_teams(job, backward.before, [&]<class T, int N>(int lanes) {
    const int all = job.heads + job.kv_heads;
    const int64_t blocks = resident_blocks(queue, kBlockThreads, kResidentBlocks * kBlockThreads,
                                           divide_up(job.tokens * all * lanes, kBlockThreads) + 1);
    const int64_t key_blocks = std::clamp<int64_t>(divide_up(blocks * job.kv_heads, all), 1, blocks - 1);
    const int64_t query_blocks = blocks - key_blocks;
    const bool trained = backward.grad_q_norm != nullptr || backward.grad_k_norm != nullptr;
    float* of_block = trained ? scratch<float>(queue, blocks * job.head_size) : nullptr;
    launch(queue, "rope_backward", rotate_normed_backward_kernel<T, N>, blocks, kBlockThreads, job, backward.before,
           lanes, static_cast<unsigned>(query_blocks), of_block);
    if (backward.grad_q_norm != nullptr) add_rows(queue, of_block, query_blocks, job.head_size, backward.grad_q_norm);
    if (backward.grad_k_norm != nullptr) {
      add_rows(queue, of_block + query_blocks * job.head_size, key_blocks, job.head_size, backward.grad_k_norm);
    }
  });
}

}  // namespace longhaul::kernels::nvidia
