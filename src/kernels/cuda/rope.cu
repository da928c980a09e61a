#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/rms.cuh"

// A team of `lanes` neighbouring threads, a power of two, works on one head of one token. Each thread owns up to kOwned
// channels of the head's first half, and their partners in the second.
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
  __device__ const void* norm_weight(const Rotation& job) const { return is_key ? job.k_norm : job.q_norm; }

  int64_t token;
  int head;
  bool is_key;
};

// Calls visit(slot, channel) for each of this thread's packs. Unrolled, so that arrays of slots stay in registers.
template <int N, class Visit>
__device__ __forceinline__ void for_each_owned(const Rotation& job, int lanes, Visit visit) {
#pragma unroll
  for (int slot = 0; slot < kOwned / N; ++slot) {
    const int channel = (slot * lanes + (threadIdx.x & (lanes - 1))) * N;
    if (channel < job.head_size / 2) visit(slot, channel);
  }
}

template <class T, int N>
__device__ __forceinline__ Pair<N> load_pair(const Rotation& job, const void* base, int64_t index) {
  return {{load<T, N>(base, index), load<T, N>(base, index + job.head_size / 2)}};
}

template <class T, int N>
__device__ __forceinline__ void store_pair(const Rotation& job, void* base, int64_t index, const Pair<N>& pair) {
  store<T, N>(base, index, pair.half[0]);
  store<T, N>(base, index + job.head_size / 2, pair.half[1]);
}

// `direction` is 1, or -1 for the inverse, which is also the adjoint.
template <int N>
__device__ __forceinline__ Pair<N> turn(const Rotation& job, const Pair<N>& pair, int64_t token, int channel,
                                        float direction) {
  const int64_t index = token * (job.head_size / 2) + channel;
  const Floats<N> cos = load<float, N>(job.cos, index), sin = load<float, N>(job.sin, index);
  Pair<N> turned;
  for (int i = 0; i < N; ++i) {
    turned.half[0][i] = pair.half[0][i] * cos[i] - pair.half[1][i] * (direction * sin[i]);
    turned.half[1][i] = pair.half[1][i] * cos[i] + pair.half[0][i] * (direction * sin[i]);
  }
  return turned;
}

// A key head's team also copies the value head of the same number, which saves a launch.
template <class T, int N>
__device__ __forceinline__ void copy_value(const Rotation& job, const Seat& seat, int channel) {
  if (!seat.is_key || job.v.data == nullptr) return;
  store_pair<T, N>(job, job.to.data, seat.in(job, job.to, -job.kv_heads) + channel,
                   load_pair<T, N>(job, job.v.data, seat.in(job, job.v, job.heads) + channel));
}

template <class T, int N>
__global__ void __launch_bounds__(kBlockThreads) rotate_kernel(const Rotation job, int lanes, float direction) {
  const Seat seat(job, {0, job.heads + job.kv_heads}, int64_t{blockIdx.x} * (blockDim.x / lanes) + threadIdx.x / lanes);
  const bool seated = seat.token < job.tokens;
  Pair<N> pairs[kOwned / N] = {};
  float squares = 0;
  if (seated) {
    for_each_owned<N>(job, lanes, [&](int slot, int channel) {
      pairs[slot] = load_pair<T, N>(job, seat.source(job), seat.in_source(job) + channel);
      for (const Floats<N>& half : pairs[slot].half) {
        for (int i = 0; i < N; ++i) squares += half[i] * half[i];
      }
    });
  }
  if (job.q_norm != nullptr) squares = reduce_lanes(squares, Sum{}, 1, lanes);
  if (!seated) return;
  for_each_owned<N>(job, lanes, [&](int slot, int channel) {
    Pair<N>& pair = pairs[slot];
    if (job.q_norm != nullptr) {
      const float scale = inverse_rms(squares, job.head_size, job.epsilon);
      const Pair<N> weight = load_pair<T, N>(job, seat.norm_weight(job), channel);
      for (int h = 0; h < 2; ++h) {
        for (int i = 0; i < N; ++i) pair.half[h][i] *= scale * weight.half[h][i];
      }
    }
    store_pair<T, N>(job, job.to.data, seat.in(job, job.to) + channel, turn(job, pair, seat.token, channel, direction));
    copy_value<T, N>(job, seat, channel);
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
    for_each_owned<N>(job, lanes, [&](int slot, int channel) {
      for (int h = 0; h < 2; ++h) {
        for (int i = 0; i < N; ++i) {
          of_warp[threadIdx.x / kWarp][h * (job.head_size / 2) + channel + i] = shares[slot].half[h][i];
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
      for_each_owned<N>(job, lanes, [&](int slot, int channel) {
        const Pair<N>& input = inputs[slot] = load_pair<T, N>(job, before.data, seat.in(job, before) + channel);
        grads[slot] =
            turn(job, load_pair<T, N>(job, seat.source(job), seat.in_source(job) + channel), seat.token, channel, -1);
        const Pair<N> weight = load_pair<T, N>(job, seat.norm_weight(job), channel);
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
    for_each_owned<N>(job, lanes, [&](int slot, int channel) {
      const Pair<N> weight = load_pair<T, N>(job, seat.norm_weight(job), channel);
      Pair<N> grad_input;
      for (int h = 0; h < 2; ++h) {
        for (int i = 0; i < N; ++i) {
          const float grad = grads[slot].half[h][i], input = inputs[slot].half[h][i];
          grad_input.half[h][i] = gradient.of_input(grad, input, weight.half[h][i]);
          grad_weight[slot].half[h][i] += gradient.of_weight(grad, input);
        }
      }
      store_pair<T, N>(job, job.to.data, seat.in(job, job.to) + channel, grad_input);
      copy_value<T, N>(job, seat, channel);
    });
  }
  if (of_block != nullptr) sum_teams<N>(job, lanes, grad_weight, of_block);
}

// Calls action<T, N>(lanes).
template <class Action>
void with_teams(const Rotation& job, const Heads& before, const Action& action) {
  with_packs(job.element,
             {job.q.data, job.k.data, job.v.data, job.to.data, before.data, job.cos, job.sin, job.q_norm, job.k_norm},
             {job.head_size / 2, job.q.stride, job.k.stride, job.v.stride, job.to.stride, before.stride},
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
  if (job.q_norm == nullptr) return rotate(queue, job, -1);
  if (job.tokens == 0) return;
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
