#include "kernels/cuda/launch.cuh"

// Sums over a whole grid take two launches instead of atomics, so that their order is fixed.
namespace longhaul::kernels::nvidia {
namespace {

// A block takes 32 columns, and its warps share the rows.
__global__ void __launch_bounds__(kMostThreads)
    add_rows_kernel(const float* parts, int64_t rows, int columns, float* total) {
  __shared__ float of_warp[kMostThreads / kWarp][kWarp];
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp, warps = blockDim.x / kWarp;
  const int column = blockIdx.x * kWarp + lane;
  float sum = 0;
  if (column < columns) {
#pragma unroll 8
    for (int64_t row = warp; row < rows; row += warps) sum += parts[row * columns + column];
  }
  of_warp[warp][lane] = sum;
  __syncthreads();
  if (warp != 0 || column >= columns) return;
  for (int other = 1; other < warps; ++other) sum += of_warp[other][lane];
  total[column] += sum;
}

__global__ void __launch_bounds__(kBlockThreads) squares_kernel(const AddSquares job, double* of_block) {
  double sum = 0;
  for_each_pack(job.values, job.count, item_index(), int64_t{gridDim.x} * blockDim.x, [&](int64_t index, auto size) {
    constexpr int N = decltype(size)::value;
    const Floats<N> values = load<float, N>(job.values, index);
    for (int i = 0; i < N; ++i) sum += static_cast<double>(values[i]) * values[i];
  });
  sum = reduce_block(sum, Sum{});
  if (threadIdx.x == 0) of_block[blockIdx.x] = sum;
}

// One block.
__global__ void __launch_bounds__(kBlockThreads) add_all_kernel(const double* parts, int64_t count, double* total) {
  double sum = 0;
  for (int64_t index = threadIdx.x; index < count; index += blockDim.x) sum += parts[index];
  sum = reduce_block(sum, Sum{});
  if (threadIdx.x == 0) *total += sum;
}

}  // namespace

void add_rows(const Queue& queue, const float* parts, int64_t rows, int columns, float* total) {
  launch(queue, "add_rows", add_rows_kernel, divide_up(columns, kWarp), threads_for(rows * kWarp, kMostThreads), parts,
         rows, columns, total);
}

void enqueue(const Queue& queue, const AddSquares& job) {
  if (job.count == 0) return;
  const int64_t packs = divide_up(job.count, kPackSize<float>);
  const int threads = threads_for(packs, kBlockThreads);
  const int64_t blocks = resident_blocks(queue, threads, 2048, divide_up(packs, threads));
  auto* of_block = scratch<double>(queue, blocks);
  launch(queue, "add_squares", squares_kernel, blocks, threads, job, of_block);
  launch(queue, "add_squares", add_all_kernel, 1, threads_for(blocks, kBlockThreads), of_block, blocks, job.total);
}

}  // namespace longhaul::kernels::nvidia
