// The adapters' fused passes, and FP8's cast and product.
#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/full.h>
#include <ATen/ops/stack.h>

#include <cmath>
#include <functional>
#include <vector>

#include "longhaul/kernels/compare_products.hpp"
#include "longhaul/kernels/fp8.hpp"
#include "longhaul/kernels/reference.hpp"

#include "cuda/backend.hpp"

namespace longhaul::kernels {
namespace {

using test::misaligned;

constexpr at::ScalarType kE4m3 = at::kFloat8_e4m3fn, kE5m2 = at::kFloat8_e5m2;

Tensor bits_of(const Fp8Rows& rows) { return rows.values.view(at::kByte).cpu(); }
Tensor values_of(const Fp8Rows& rows) { return rows.values.cpu().to(at::kFloat) * rows.scales.cpu().unsqueeze(1); }

class Products : public test::OnEachBackend {
 protected:
  void SetUp() override {
    OnEachBackend::SetUp();
    if (!IsSkipped() && !kernels->multiplies_fp8() && needs_fp8()) GTEST_SKIP() << "this GPU has no FP8 products";
  }
  virtual bool needs_fp8() const { return false; }

  void expect_the_cpus_cast(const Tensor& matrix, at::ScalarType format, int64_t rows) const {
    const Fp8Rows got = kernels->to_fp8(matrix, format, rows);
    const Fp8Rows wanted = ReferenceKernels().to_fp8(matrix.cpu(), format, rows);
    EXPECT_TRUE(bits_of(got).equal(bits_of(wanted)) && got.scales.cpu().equal(wanted.scales))
        << c10::str(matrix.sizes(), " with strides ", matrix.strides(), " of ", matrix.scalar_type(), " to ", format);
  }

  Tensor product(const Tensor& left, const Tensor& right, const Fp8Options& options = {}) const {
    Tensor out = left.new_empty({left.size(0), right.size(1)});
    multiply_in_fp8(*kernels, out, left, right, options);
    return out;
  }
};

class Fp8Products : public Products {
  bool needs_fp8() const override { return true; }
};

TEST_P(Products, AdaptersEqualTheReference) {
  for (const at::ScalarType type : {at::kFloat, at::kBFloat16}) {
    for (const AdapterSizes& sizes : {AdapterSizes{},
                                      {.tokens = 1, .channels = 3, .adapters = 1, .rank = 1},
                                      {.tokens = 70, .channels = 37, .adapters = 4, .rank = 3},
                                      {.tokens = 6, .channels = 520, .adapters = 2, .rank = 11},
                                      {.tokens = 5, .channels = 24, .adapters = 4, .rank = 16},
                                      {.tokens = 5, .channels = 24, .adapters = 2, .rank = 17},
                                      {.tokens = 5, .channels = 24, .adapters = 5, .rank = 2}}) {
      const Comparison own = compare_adapters(*kernels, place, type, sizes);
      EXPECT_TRUE(own.passed()) << own.error << " for " << sizes.adapters << " of rank " << sizes.rank << ", " << type;
    }
  }
}

TEST_P(Products, AdaptersGiveATokenTheSameBitsInAnyCompany) {
  const Tensor input = normal({11, 264}, at::kFloat), down = normal({16, 264}, at::kFloat);
  const Tensor keys = at::arange(11, at::kLong).to(place), grad_inner = normal({11, 16}, at::kFloat);
  const auto passes = [&](int64_t first, int64_t count) {
    const auto own = [&](const Tensor& all) { return all.narrow(0, first, count); };
    const std::vector<Dropout> masks{{.token_keys = own(keys), .key = 1, .probability = 0.2},
                                     {.token_keys = own(keys), .key = 1 << 20, .probability = 0.2}};
    const Tensor inner = input.new_empty({count, 16}), grad = input.new_empty({count, 264});
    kernels->lora_inner(inner, own(input), down, masks, 2);
    kernels->lora_input_gradient(grad, own(grad_inner), down, masks, false);
    const Tensor grad_down = down.new_zeros(down.sizes());
    kernels->add_lora_down_gradient(grad_down, own(grad_inner), own(input), masks);
    return std::vector{inner, grad, grad_down};
  };
  const std::vector<Tensor> all = passes(0, 11), some = passes(3, 5);
  for (const int pass : {0, 1}) EXPECT_TRUE(all[pass].narrow(0, 3, 5).equal(some[pass]));
  EXPECT_FALSE(passes(4, 0)[2].any().item<bool>());
}

TEST_P(Products, TheCastEqualsTheCpusInEveryLayout) {
  for (const at::ScalarType type : {at::kFloat, at::kBFloat16}) {
    for (const auto& [rows, columns] : {std::pair{1, 1}, {3, 37}, {40, 24}, {8, 2072}}) {
      const Tensor room = normal({rows, columns + 16}, type).mul_(4).exp_() * normal({rows, 1}, type);
      const Tensor slice = room.narrow(1, 8, columns), whole = slice.contiguous();
      for (const Tensor& matrix : {slice, misaligned(whole), whole.t().contiguous().t()}) {
        expect_the_cpus_cast(matrix, kE4m3, rows);
        expect_the_cpus_cast(matrix, kE5m2, rows + 16 - rows % 16);
      }
    }
  }
}

TEST_P(Products, EveryBfloat16IsCastAsOnTheCpuAndARowsLargestFits) {
  const Tensor positive = at::arange(0x7f80, at::kShort).view(at::kBFloat16).to(place);
  for (const at::ScalarType format : {kE4m3, kE5m2}) {
    expect_the_cpus_cast(at::stack({positive, -positive}).view({-1, 0x7f80 / 5}), format, 10);
    const Tensor largest = positive.narrow(0, 0x3f80, 128).unsqueeze(1);  // from 1 to 2
    const Fp8Rows rows = kernels->to_fp8(largest, format, 128);
    const Tensor scaled = largest.cpu().squeeze(1).to(at::kFloat) / rows.scales.cpu();
    const float most = format == kE4m3 ? 448 : 57344;
    EXPECT_EQ(scaled.max().item<float>(), most);
    EXPECT_GT(scaled.min().item<float>(), most / 2);
  }
}

TEST_P(Products, CuttingARowAmongRanksLeavesItsValues) {
  const Tensor matrix = (normal({6, 64}, at::kBFloat16).abs() + 0.01) * 1e-3;
  matrix.select(1, 0).fill_(0.1);
  EXPECT_TRUE(values_of(kernels->to_fp8(matrix, kE4m3, 6))
                  .narrow(1, 32, 32)
                  .equal(values_of(kernels->to_fp8(matrix.narrow(1, 32, 32), kE4m3, 6))));
}

TEST_P(Fp8Products, AgreeWithTheStandInAndWithBfloat16) {
  for (const at::ScalarType type : {at::kFloat, at::kBFloat16}) {
    for (const Fp8Sizes& sizes : {Fp8Sizes{}, {.tokens = 1, .inputs = 128, .outputs = 131}}) {
      const std::vector<Comparison> comparisons = compare_fp8(*kernels, place, type, sizes);
      for (const Comparison& own : comparisons) EXPECT_TRUE(own.passed()) << own.kernel << ": " << own.error;
      EXPECT_GT(comparisons.back().error, 0.01);  // so it did round to FP8
    }
  }
}

TEST_P(Fp8Products, ATokenIsNotChangedByItsNeighboursNorIsAnOverflowHidden) {
  const Tensor input = normal({5, 48}, at::kBFloat16), weight = normal({32, 48}, at::kBFloat16).t();
  const Tensor before = product(input, weight);
  input[0].mul_(1e20);
  input[1].zero_();
  input[2][7] = INFINITY;
  input[3][7] = NAN;
  const Tensor after = product(input, weight);
  EXPECT_TRUE(after[0].isfinite().all().item<bool>());
  EXPECT_FALSE(after[1].any().item<bool>());
  EXPECT_FALSE(after.narrow(0, 2, 2).isfinite().any().item<bool>());
  EXPECT_TRUE(after[4].equal(before[4]));
  EXPECT_EQ(product(input.narrow(0, 0, 0), weight).size(0), 0);
}

TEST_P(Fp8Products, AddToASliceAndTakeAnyBias) {
  const Tensor input = normal({5, 48}, at::kBFloat16), weight = normal({32, 48}, at::kBFloat16).t();
  const Tensor bias = normal({32}, at::kBFloat16), room = normal({5, 40}, at::kBFloat16), wanted = room.clone();
  wanted.narrow(1, 3, 32).add_(product(input, weight)).add_(bias);
  multiply_in_fp8(*kernels, room.narrow(1, 3, 32), input, weight, {.bias = misaligned(bias), .add = true});
  EXPECT_TRUE(room.equal(wanted));
}

TEST(Fp8StandIn, RefusesWhatAGpuWould) {
  const ReferenceKernels cpu;
  const auto rows = [&](int64_t count, at::ScalarType format) {
    return cpu.to_fp8(at::full({count, 32}, 2.0), format, count);
  };
  const Fp8Product good{.out = at::full({3, 16}, 0, at::kBFloat16), .left = rows(3, kE5m2), .right = rows(16, kE4m3)};
  cpu.multiply_fp8(good);
  EXPECT_TRUE(good.out.eq(128).all().item<bool>());
  const std::vector<std::function<void(Fp8Product&)>> faults{
      [&](Fp8Product& p) { p.right = rows(16, kE5m2); },
      [&](Fp8Product& p) { p = {.out = p.out.new_empty({3, 24}), .left = p.left, .right = rows(24, kE4m3)}; },
      [](Fp8Product& p) {
        for (Fp8Rows* side : {&p.left, &p.right}) side->values = side->values.narrow(1, 0, 24).contiguous();
      },
      [](Fp8Product& p) { p.right.values = p.right.values.t().contiguous().t(); },
      [](Fp8Product& p) { p.left.scales = p.left.scales.narrow(0, 0, 1); },
      [](Fp8Product& p) { p.left.values = misaligned(p.left.values); },
      [](Fp8Product& p) { p.out = p.out.to(at::kFloat); },
      [](Fp8Product& p) { p.bias = at::full({16}, 1.0); }};
  for (const auto& fault : faults) {
    Fp8Product bad = good;
    fault(bad);
    EXPECT_THROW(cpu.multiply_fp8(bad), std::runtime_error) << &fault - faults.data();
  }
}

ON_EACH_BACKEND(Products);
ON_EACH_BACKEND(Fp8Products);

}  // namespace
}  // namespace longhaul::kernels
