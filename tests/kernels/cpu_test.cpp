#include <ATen/ops/empty.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>
#include <gmock/gmock.h>
#include <sys/resource.h>

#include <cmath>
#include <cstdlib>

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
    Tensor swiglu(const Tensor& gate_up) const override {
      Tensor result = ReferenceKernels::swiglu(gate_up);
      result[-1].zero_();
      return result;
    }
  };
  for (const Comparison& comparison : compare_kernels(Faulty(), at::kCPU, at::kBFloat16, awkward_sizes().back())) {
    EXPECT_EQ(comparison.passed(), comparison.kernel != "SwiGLU");
  }
}

TEST(CpuKernels, SurviveExtremesAndPassNaNOn) {
  const CpuDevice device(1);
  const Tensor gates = at::tensor({-1e4F, 1e4F, NAN, 1.F, 1.F, 1.F}).view({1, 6}),
               out = device.kernels().swiglu(gates)[0];
  EXPECT_NEAR(out[0].item<float>(), 0, 1e-30);
  EXPECT_EQ(out[1].item<float>(), 1e4);
  EXPECT_TRUE(out[2].isnan().item<bool>());
  const Tensor logits = at::tensor({-1e30F, 500.F, 500.F, 0.F, NAN, 1.F}).view({2, 3});
  const Tensor summary = device.kernels().logit_summary(logits, at::zeros({2}, at::kLong), 0);
  EXPECT_FLOAT_EQ(summary[0][kLogSumExp].item<float>(), 500 + std::log(2.F));
  EXPECT_EQ(summary[0][kBestToken].item<float>(), 1);
  EXPECT_TRUE(summary[1][kLogSumExp].isnan().item<bool>());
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
