#include <ATen/Context.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/linspace.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/randn.h>
#include <ATen/ops/rms_norm.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>
#include <gmock/gmock.h>
#include <sys/resource.h>

#include <cmath>
#include <cstdlib>
#include <functional>
#include <vector>

#include "longhaul/kernels/compare.hpp"
#include "longhaul/kernels/cpu_device.hpp"
#include "longhaul/kernels/reference.hpp"

#include "support/refusal.hpp"

namespace longhaul::kernels {
namespace {

using testing::HasSubstr;

TEST(CpuKernels, EqualTheReference) {
  const CpuDevice device(2);
  for (const at::ScalarType type : {at::kFloat, at::kBFloat16}) {
    for (const ComparedSizes& sizes : awkward_sizes()) {
      for (const Comparison& comparison : compare_kernels(device.kernels(), at::kCPU, type, sizes)) {
        EXPECT_LE(comparison.error, comparison.tolerance) << comparison.kernel << ", " << type << ", " << sizes.tokens;
      }
    }
  }
}

TEST(CompareKernels, NoticesOneWrongRow) {
  struct Faulty : ReferenceKernels {
    Tensor glu(const Tensor& gate_up, Gate gate) const override {
      Tensor result = ReferenceKernels::glu(gate_up, gate);
      if (gate == Gate::silu) result[-1].zero_();
      return result;
    }
  };
  for (const Comparison& comparison : compare_kernels(Faulty(), at::kCPU, at::kBFloat16, awkward_sizes().back())) {
    EXPECT_EQ(comparison.passed(), comparison.kernel != "SwiGLU");
  }
}

// The forward passes are written from their definitions, and the backward passes must be their derivatives.
TEST(ReferenceKernels, GradientsMatchDifferencesInFloat64) {
  const ReferenceKernels kernels;
  at::manual_seed(1);
  const auto normal = [](at::IntArrayRef shape) { return at::randn(shape, at::kDouble); };
  const auto expect_derivative = [&](const char* name, const Tensor& x, const Tensor& upstream, const Tensor& gradient,
                                     const std::function<Tensor(const Tensor&)>& forward) {
    const Tensor step = normal(x.sizes()).mul(1e-6);
    const Tensor change = forward(x.add(step)).sub(forward(x.sub(step))).mul(upstream).sum().div(2);
    EXPECT_NEAR(change.div(gradient.mul(step).sum()).item<double>(), 1, 1e-7) << name;
  };

  const Tensor x = normal({3, 24}).mul(2), upstream = normal({3, 24}), weight = normal({24});
  const NormOptions offset{.epsilon = 0.1, .weight_offset = 1};
  EXPECT_TRUE(kernels.add_rms_norm(x, {}, weight, offset).normed.allclose(at::rms_norm(x, {24}, weight.add(1), 0.1)));
  expect_derivative("norm", x, upstream, kernels.rms_norm_backward(upstream, {}, x, weight, offset, {}),
                    [&](const Tensor& in) { return kernels.add_rms_norm(in, {}, weight, offset).normed; });

  const Tensor gates = x.clone(), grad_hidden = normal({3, 12});
  kernels.glu_backward(grad_hidden.clone(), gates, Gate::gelu);
  expect_derivative("GELU", x, grad_hidden, gates, [&](const Tensor& in) { return kernels.glu(in, Gate::gelu); });

  const Rope rope{.heads = 2,
                  .kv_heads = 1,
                  .cos = normal({3, 2}),
                  .sin = normal({3, 2}),
                  .q_norm = normal({6}),
                  .k_norm = normal({6}),
                  .norm = offset,
                  .unturned = 2,
                  .query_scale = 3,
                  .query_scales = normal({3}),
                  .value_epsilon = 0.2};
  const std::vector<Tensor> heads = upstream.view({3, 4, 6}).split_with_sizes({2, 1, 1}, 1);
  expect_derivative("RoPE", x, upstream, kernels.rope_backward({heads[0], heads[1], heads[2]}, rope, x, {}, {}),
                    [&](const Tensor& in) {
                      kernels.rope(in, rope);
                      return in;
                    });

  const Tensor targets = at::tensor({0, 7, 23}, at::kLong), weights = normal({3}), logits = x.clone();
  kernels.cross_entropy(logits, kernels.logit_summary(x, targets, 0, 3), targets, 0, 3, weights, false);
  expect_derivative("capped loss", x, weights, logits, [&](const Tensor& in) {
    return in.div(3).tanh().mul(3).log_softmax(1).gather(1, targets.unsqueeze(1)).squeeze(1).neg();
  });
}

TEST(CpuKernels, SurviveExtremesAndPassNaNOn) {
  const CpuDevice device(1);
  const Tensor gates = at::tensor({-1e4F, 1e4F, NAN, 1.F, 1.F, 1.F}).view({1, 6});
  for (const Gate gate : {Gate::silu, Gate::gelu}) {
    const Tensor out = device.kernels().glu(gates, gate)[0];
    EXPECT_NEAR(out[0].item<float>(), 0, 1e-30);
    EXPECT_EQ(out[1].item<float>(), 1e4);
    EXPECT_TRUE(out[2].isnan().item<bool>());
  }
  const Tensor logits = at::tensor({-1e30F, 500.F, 500.F, 0.F, NAN, 1.F}).view({2, 3});
  const Tensor summary = device.kernels().logit_summary(logits, at::zeros({2}, at::kLong), 0, 0);
  EXPECT_FLOAT_EQ(summary[0][kLogSumExp].item<float>(), 500 + std::log(2.F));
  EXPECT_EQ(summary[0][kBestToken].item<float>(), 1);
  EXPECT_TRUE(summary[1][kLogSumExp].isnan().item<bool>());
  const Tensor capped = device.kernels().logit_summary(logits, at::zeros({2}, at::kLong), 0, 30);
  EXPECT_FLOAT_EQ(capped[0][kLogSumExp].item<float>(), 30 + std::log(2.F));
  EXPECT_EQ(capped[0][kTargetLogit].item<float>(), -30);
  EXPECT_TRUE(capped[1][kLogSumExp].isnan().item<bool>());
}

TEST(CpuKernels, CapSmallAndLargeLogitsToAFewRoundings) {
  const Tensor logits = at::linspace(-12, 6, 4001).exp().unsqueeze(1), targets = at::zeros({4001}, at::kLong);
  for (const Tensor& values : {logits, logits.neg()}) {
    const Tensor got = CpuDevice(1).kernels().logit_summary(values, targets, 0, 30).select(1, kTargetLogit);
    const Tensor exact = values.squeeze(1).to(at::kDouble).div(30).tanh().mul(30);
    EXPECT_LT(got.div(exact).sub(1).abs().max().item<double>(), 4e-7);
  }
}

TEST(CpuKernels, UpdatesTooSmallForBfloat16Accumulate) {
  const CpuDevice device(1);
  const AdamState state{at::ones({8}), at::zeros({8}), at::zeros({8}), at::ones({8}), at::ones({8}, at::kBFloat16)};
  for (int64_t update = 1; update <= 100; ++update) {
    device.kernels().adamw(state, {1e-4, 0.9, 0.95, 1e-8, 0, 1, update});
    EXPECT_TRUE(update > 10 || state.working[0].item<float>() == 1);
  }
  EXPECT_NEAR(state.master[0].item<float>(), 0.99, 1e-5);
  EXPECT_NEAR(state.working[0].item<float>(), 0.99, 0.002);
}

TEST(CpuDevice, ReusesFreedPages) {
  const CpuDevice device(1);
  const auto faults_of = [](int64_t parts) {
    rusage before{}, after{};
    getrusage(RUSAGE_THREAD, &before);
    std::vector<Tensor> tensors(parts);
    for (Tensor& tensor : tensors) tensor = at::ones({(64 << 20) / parts});
    getrusage(RUSAGE_THREAD, &after);
    return after.ru_minflt - before.ru_minflt;
  };
  faults_of(64);
  EXPECT_LT(faults_of(1), 20);
  EXPECT_GE(device.peak_bytes(), 256 << 20);
  EXPECT_THROW(at::empty({int64_t{1} << 50U}), c10::OutOfMemoryError);
}

TEST(OpenDevice, NeverFallsBackToTheCpuSilently) {
  if (open_device({"auto"})->place().is_cuda()) GTEST_SKIP() << "this machine has a GPU";
  EXPECT_THAT(test::refusal([] { open_device({"cuda"}); }), HasSubstr("device: cuda needs a GPU"));
  setenv("SLURM_JOB_GPUS", "0", 1);
  EXPECT_THROW(open_device({"auto"}), std::runtime_error);
  EXPECT_THAT(test::refusal([] { accept_lack_of_gpus("auto", {}); }), HasSubstr("was given GPUs"));
  EXPECT_TRUE(open_device({"cpu"})->place().is_cpu());
  unsetenv("SLURM_JOB_GPUS");

  testing::internal::CaptureStderr();
  accept_lack_of_gpus("auto", {.obstacle = "the driver is old", .has_unusable = true});
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "warning: this runs on the CPU, because the driver is old\n");
}

TEST(OpenDevice, ABrokenNodeIsAFailureAndNotBadInput) {
  for (const char* kind : {"auto", "cuda"}) {
    const auto open = [&] { accept_lack_of_gpus(kind, {.obstacle = "CUDA does not start", .is_fault = true}); };
    EXPECT_THAT([&] { test::refusal(open); }, testing::ThrowsMessage<std::runtime_error>(HasSubstr("does not start")));
  }
}

}  // namespace
}  // namespace longhaul::kernels
