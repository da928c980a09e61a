#include "kernels/cuda/launch.cuh"

// The softmax between the matrix products of attention. A block takes one row of a tile.
namespace longhaul::kernels::nvidia {
namespace {

// This block's row.
struct ScoreRow {
  __device__ explicit ScoreRow(const ScoreTile& tile) : start(int64_t{blockIdx.x} * tile.stride) {
    const int64_t query = tile.first_query + blockIdx.x / tile.group;
    const KeyRange seen = tile.mask.seen_by(query);
    begin = static_cast<int>(seen.begin - tile.first_key);
    end = seen.end - tile.first_key < tile.keys ? static_cast<int>(seen.end - tile.first_key) : tile.keys;
    log_sum_exp = tile.log_sum_exp + blockIdx.x % tile.group * tile.queries + query;
  }

  __device__ bool sees(int key) const { return key >= begin && key < end; }

  // Scaled, and -infinity for a key that is not seen.
  template <int N>
  __device__ Floats<N> scores(const ScoreTile& tile, int key) const {
    Floats<N> values = load<float, N>(tile.scores, start + key);
    for (int i = 0; i < N; ++i) values[i] = sees(key + i) ? __fmul_rn(values[i], tile.scale) : -INFINITY;
    return values;
  }

  int64_t start;
  int begin, end;  // the keys that it sees, counted from the tile's first
  float* log_sum_exp;
};

// Calls visit(key) for the first key of each of this thread's packs. The last pack may reach into the row's padding.
template <int N, class Visit>
__device__ __forceinline__ void for_each_pack_of_keys(const ScoreTile& tile, Visit visit) {
  for (int key = threadIdx.x * N; key < tile.keys; key += blockDim.x * N) visit(key);
}

template <class T, int N>
__global__ void __launch_bounds__(kBlockThreads) weigh_kernel(const WeighScores job) {
  const ScoreTile& tile = job.tile;
  const ScoreRow row(tile);
  if (row.end <= 0 || row.begin >= tile.keys) {
    for_each_pack_of_keys<N>(tile, [&](int key) { store<T, N>(tile.weights, row.start + key, {}); });
    return;
  }

  const float earlier = *row.log_sum_exp;
  float greatest = earlier, sum = 0;
  for_each_pack_of_keys<N>(tile, [&](int key) {
    const Floats<N> scores = row.scores<N>(tile, key);
    for (int i = 0; i < N; ++i) greatest = fmaxf(greatest, scores[i]);
  });
  greatest = reduce_block(greatest, Greatest{});
  for_each_pack_of_keys<N>(tile, [&](int key) {
    const Floats<N> scores = row.scores<N>(tile, key);
    for (int i = 0; i < N; ++i) sum += __expf(scores[i] - greatest);
  });
  const float earlier_sum = expf(earlier - greatest);
  sum = reduce_block(sum, Sum{}) + earlier_sum;
  if (threadIdx.x == 0) *row.log_sum_exp = greatest + logf(sum);

  const float inverse = 1 / sum;
  for_each_pack_of_keys<N>(tile, [&](int key) {
    Floats<N> weights = row.scores<N>(tile, key);
    for (int i = 0; i < N; ++i) weights[i] = __expf(weights[i] - greatest) * inverse;
    store<T, N>(tile.weights, row.start + key, weights);
  });
  float* out = job.out + int64_t{blockIdx.x} * tile.head_size;
  for (int channel = threadIdx.x; channel < tile.head_size; channel += blockDim.x)
    out[channel] *= earlier_sum * inverse;
}

template <class T, int N>
__global__ void __launch_bounds__(kBlockThreads) weigh_backward_kernel(const WeighScoresBackward job) {
  const ScoreTile& tile = job.tile;
  const ScoreRow row(tile);
  float mean = 0;  // of the weights' gradients, under the weights of all the row's keys
  for (int channel = threadIdx.x; channel < tile.head_size; channel += blockDim.x) {
    const int64_t index = int64_t{blockIdx.x} * tile.head_size + channel;
    mean += load<T, 1>(job.grad_out, index)[0] * load<T, 1>(job.out, index)[0];
  }
  mean = reduce_block(mean, Sum{});

  const float log_sum_exp = *row.log_sum_exp;
  for_each_pack_of_keys<N>(tile, [&](int key) {
    Floats<N> weights = row.scores<N>(tile, key), grads = load<float, N>(job.grad_weights, row.start + key);
    for (int i = 0; i < N; ++i) {
      weights[i] = __expf(weights[i] - log_sum_exp);
      grads[i] = row.sees(key + i) ? weights[i] * (grads[i] - mean) * tile.scale : 0.0F;
    }
    store<T, N>(tile.weights, row.start + key, weights);
    store<T, N>(job.grad_scores, row.start + key, grads);
  });
}

int threads_for_row(const ScoreTile& tile) { return threads_for(tile.keys / 16, kBlockThreads); }

}  // namespace

void enqueue(const Queue& queue, const WeighScores& job) {
  with_type(job.tile.element, [&]<class T>() {
    launch(queue, "attention", weigh_kernel<T, kPackSize<T>>, job.tile.rows, threads_for_row(job.tile), job);
  });
}

void enqueue(const Queue& queue, const WeighScoresBackward& job) {
  with_type(job.tile.element, [&]<class T>() {
    launch(queue, "attention_backward", weigh_backward_kernel<T, kPackSize<T>>, job.tile.rows,
           threads_for_row(job.tile), job);
  });
}

}  // namespace longhaul::kernels::nvidia
