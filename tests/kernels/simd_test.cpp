#include <ATen/CPUGeneratorImpl.h>
#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/randn.h>
#include <gmock/gmock.h>

#include <cmath>

#include "longhaul/base/text.hpp"
#include "longhaul/kernels/cpu_device.hpp"

#include "kernels/all_routines.hpp"
#include "kernels/cpu/kernels.hpp"

namespace longhaul::kernels {
namespace {

using Tensors = std::vector<Tensor>;

Tensor normal(at::IntArrayRef shape, uint64_t seed) { return at::randn(shape, at::detail::createCPUGenerator(seed)); }

// The largest error, against the largest value or 1.
double error_of(const Tensor& got, const Tensor& exact) {
  return ((got - exact).abs().max() / exact.abs().max().clamp_min(1)).item<double>();
}

Segments segments(const std::vector<int32_t>& lengths) {
  Segments result{{0}};
  for (const int32_t length : lengths) result.offsets.push_back(result.offsets.back() + length);
  return result;
}

struct AttentionCase {
  int64_t heads, kv_heads, size;
  std::vector<int32_t> queries, keys;  // no keys: as many as queries
  bool causal = true;
  int64_t window = 0;

  AttentionMask mask() const { return {segments(queries), segments(keys.empty() ? queries : keys), causal, window}; }

  Qkv inputs(at::ScalarType type) const {  // views of fused projections
    const Tensor q = normal({mask().queries.offsets.back(), heads + 1, size}, 1).to(type);
    const Tensor kv = normal({mask().keys.offsets.back(), 2 * kv_heads, size}, 2).to(type);
    return {q.narrow(1, 1, heads), kv.narrow(1, 0, kv_heads), kv.narrow(1, kv_heads, kv_heads)};
  }

  // The backward pass gets a result as if merged with other keys, and a strided lse.
  Tensors run(const Kernels& kernels, const Qkv& qkv) const {
    const Attended result = kernels.attention(qkv, mask());
    const Attended merged{result.out * 0.75 + 0.125, (result.lse + 0.25).t().contiguous().t()};
    const Qkv grads = kernels.attention_backward(normal(qkv.q.sizes(), 3).to(qkv.q.dtype()), qkv, merged, mask());
    return {result.out, result.lse, grads.q, grads.k, grads.v};
  }
};

TEST(SimdAttention, EqualsTheReferenceInFloat64) {
  const CpuDevice device(2);
  const std::vector<AttentionCase> cases{
      {9, 3, 64, {130, 1, 17}},
      {2, 2, 1, {1, 2, 3, 4, 5, 7, 8, 9, 23, 24, 25, 95, 96, 97, 191, 192, 193}},
      {7, 1, 10, {211}},
      {1, 1, 130, {50}},
      {2, 1, 8, {301, 40}, {}, true, 1},
      {3, 1, 24, {301, 40}, {}, true, 5},
      {1, 1, 17, {500}, {}, true, 96},
      {4, 2, 16, {250, 3}, {377, 200}, true, 131},
      {4, 2, 16, {100, 1, 2}, {290, 300, 2}},
      {5, 1, 33, {70, 1, 200}, {3, 250, 1}, false},
      {200, 1, 4, {3}, {9}},
      {5, 5, 72, {256, 130}, {}, false},  // as a tower's
  };
  for (size_t index = 0; index < cases.size(); ++index) {
    const AttentionCase& one = cases[index];
    const Tensors exact = one.run(ReferenceKernels(), one.inputs(at::kDouble));
    for (const simd::Routines* routines : all_routines()) {
      const Tensors got = one.run(CpuKernels(*routines), one.inputs(at::kFloat));
      for (size_t output = 0; output < got.size(); ++output) {
        EXPECT_LT(error_of(got[output], exact[output]), 3e-6) << routines->name << ", " << index << ", " << output;
      }
    }
  }
}

TEST(SimdAttention, TakesNoTokens) {
  const AttentionCase none{4, 2, 8, {}};
  for (const Tensor& output : none.run(CpuKernels(), none.inputs(at::kFloat))) EXPECT_EQ(output.numel(), 0);
}

TEST(SimdAttention, GivesTheSameBitsOnAnyThreads) {
  for (const AttentionCase& one : {AttentionCase{3, 1, 32, {700, 90}}, AttentionCase{6, 3, 16, {800}, {}, true, 250},
                                   AttentionCase{5, 5, 16, {450}, {}, false}}) {
    const Tensors alone = one.run(CpuDevice(1).kernels(), one.inputs(at::kFloat));
    for (const int threads : {2, 7}) {
      const Tensors shared = one.run(CpuDevice(threads).kernels(), one.inputs(at::kFloat));
      for (size_t output = 0; output < alone.size(); ++output) EXPECT_TRUE(shared[output].equal(alone[output]));
    }
  }
}

TEST(SimdAttention, SurvivesHugeScores) {
  const CpuDevice device(1);
  const AttentionCase one{2, 1, 16, {150}};
  const Qkv qkv = one.inputs(at::kFloat);
  qkv.q.mul_(1e12);
  const Attended exact = ReferenceKernels().attention(qkv, one.mask());
  for (const simd::Routines* routines : all_routines()) {
    const CpuKernels kernels(*routines);
    const Attended result = kernels.attention(qkv, one.mask());
    EXPECT_LT(error_of(result.out, exact.out), 1e-6) << routines->name;
    // Each query puts all its weight on one key, in the backward pass too.
    const Qkv grads = kernels.attention_backward(result.out.new_ones(result.out.sizes()), qkv, result, one.mask());
    EXPECT_EQ(grads.v.sum().item<double>(), result.out.numel()) << routines->name;
  }
}

TEST(SimdAttention, PassesNaNOnWithinItsDocument) {
  const CpuDevice device(1);
  const AttentionCase one{2, 1, 8, {30, 30, 30}};
  for (const simd::Routines* routines : all_routines()) {
    for (const auto poisoned : {&Qkv::q, &Qkv::k, &Qkv::v}) {
      const Qkv qkv = one.inputs(at::kFloat);
      (qkv.*poisoned)[40][0][3] = NAN;
      const Tensors got = one.run(CpuKernels(*routines), qkv);
      for (const Tensor& output : {got[0], got[2], got[3]}) {
        EXPECT_TRUE(output[40].isnan().any().item<bool>()) << routines->name;
        EXPECT_TRUE(output.view({3, -1}).slice(0, 0, 3, 2).isfinite().all().item<bool>()) << routines->name;
      }
    }
  }
}

// A slice of columns, or the transpose of one.
Tensor factor(int64_t rows, int64_t columns, bool transposed, uint64_t seed) {
  if (transposed) return normal({columns, rows + 3}, seed).narrow(1, 2, rows).t();
  return normal({rows, columns + 3}, seed).narrow(1, 2, columns);
}

TEST(SimdProduct, EqualsFloat64AndWritesNothingElse) {
  const CpuDevice device(2);
  const std::vector<std::array<int64_t, 3>> shapes{{4, 1, 1},    {5, 7, 3},      {8, 25, 1200}, {201, 8, 50},
                                                   {49, 290, 8}, {7, 400, 577},  {53, 41, 193}, {1, 9, 9},
                                                   {6, 6, 0},    {17, 100, 128}, {9, 49, 143},  {200, 1200, 320}};
  for (const auto& [rows, columns, depth] : shapes) {
    for (int form = 0; form < 4; ++form) {
      const Tensor left = factor(rows, depth, form % 2 == 1, 1), right = factor(depth, columns, form / 2 == 1, 2);
      const Tensor before = normal({rows + 1, columns + 2}, 3),
                   product = left.to(at::kDouble).mm(right.to(at::kDouble));
      const auto inside = [](const Tensor& all) { return all.slice(0, 0, -1).slice(1, 1, -1); };
      for (const simd::Routines* routines : all_routines()) {
        SCOPED_TRACE(str(routines->name, ", ", rows, " x ", columns, " x ", depth, ", form ", form));
        const CpuKernels kernels(*routines, CpuKernels::Products::own);
        const Tensor all = before.clone(), out = inside(all).fill_(NAN);
        kernels.multiply(out, left, right, 0.5, false);
        EXPECT_LT(error_of(out, product * 0.5), 2e-6);
        kernels.multiply(out, left, right, -2, true);
        EXPECT_LT(error_of(out, product * -1.5), 2e-6);
        out.copy_(inside(before));
        EXPECT_TRUE(all.equal(before));
      }
    }
  }
}

TEST(SimdProduct, GivesTheSameBitsOnAnyThreads) {
  const CpuKernels kernels(*simd::usable_routines().front(), CpuKernels::Products::own);
  for (const auto& [rows, columns] : {std::pair{300, 130}, {900, 8}, {20, 700}}) {
    for (const bool transposed : {false, true}) {
      const Tensor left = factor(rows, 1300, transposed, 1), right = factor(1300, columns, false, 2);
      const auto product = [&](int threads) {
        const CpuDevice device(threads);
        const Tensor out = left.new_ones({left.size(0), right.size(1)});
        kernels.multiply(out, left, right, 0.3, true);
        return out;
      };
      for (const int threads : {2, 7}) EXPECT_TRUE(product(threads).equal(product(1))) << rows << ", " << threads;
    }
  }
}

TEST(CpuDropout, EqualsTheReferenceExactly) {
  const CpuDevice device(2);
  const Dropout dropout{at::arange(300, at::kLong) * 77, 5, 1000, 0.3};
  for (const at::ScalarType type : {at::kFloat, at::kBFloat16, at::kDouble}) {
    const Tensor input = normal({300, 131}, 1).to(type), sum = normal({300, 131}, 2).to(type), ours = sum.clone();
    EXPECT_TRUE(device.kernels().dropout(input, dropout, {}).equal(ReferenceKernels().dropout(input, dropout, {})));
    EXPECT_TRUE(device.kernels().dropout(input, dropout, ours).is_same(ours));
    EXPECT_TRUE(ours.equal(ReferenceKernels().dropout(input, dropout, sum)));
  }
}

}  // namespace
}  // namespace longhaul::kernels
