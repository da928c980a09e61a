// What a step asks of cuDNN, cuBLAS and NCCL, on four ranks and against their stand-ins.
#include <gmock/gmock.h>

#include <cmath>
#include <set>

#include "longhaul/kernels/compare.hpp"
#include "longhaul/kernels/cpu_device.hpp"
#include "longhaul/kernels/reference.hpp"
#include "longhaul/train/trial.hpp"

#include "comm/fake_nccl.hpp"
#include "cuda/emulated.hpp"
#include "cuda/stand_ins.hpp"
#include "support/mpi.hpp"
#include "train/kernel_check.hpp"

namespace longhaul::train {
namespace {

struct DeviceWith : kernels::CpuDevice {
  explicit DeviceWith(std::unique_ptr<kernels::Kernels> given) : CpuDevice(1), own(std::move(given)) {}
  const kernels::Kernels& kernels() const override { return *own; }
  std::unique_ptr<kernels::Kernels> own;
};

class GpuStep : public testing::Test {
 protected:
  GpuStep() {
    run.global_batch_size = 1;
    run.torch_dtype = "bfloat16";
    run.max_length = 140;
    cudnn = {};
  }

  // After the check that `train` makes at start-up.
  DeviceWith checked_hopper() {
    DeviceWith gpu(test::emulated_hopper_kernels(16));
    check_kernels(gpu, Workload{.run = run, .model = model}, plan_mesh(run, model, world.size()));
    cudnn.calls = 0;
    return gpu;
  }

  Trial trial_on(const kernels::Device& device) const {
    return run_trial(run, model, 1, world, device, *test::open_fake_nccl_transport(test::mpi_cluster(), device));
  }

  const cluster::Communicator& world = test::mpi_cluster().world();
  test::CudnnStandIn& cudnn = test::cudnn_stand_in();
  ModelSpec model = trial_model(R"({"num_hidden_layers": 1, "num_key_value_heads": 4})");
  RunConfig run = trial_config();
};

TEST_F(GpuStep, CudnnIsCheckedAtTheHeadsThatARankMeets) {
  run.tensor_model_parallel_size = 2;
  run.sequence_parallel_size = 2;
  const DeviceWith gpu = checked_hopper();
  EXPECT_THAT(cudnn.heads, testing::ElementsAre("2:1"));
  trial_on(gpu);
  EXPECT_GT(cudnn.calls, 0);
  EXPECT_THAT(cudnn.heads, testing::ElementsAre("2:1"));
}

TEST_F(GpuStep, ANonFiniteStepIsTriedOnceMoreWithoutCudnn) {
  const DeviceWith gpu = checked_hopper();  // only rank 0 gets a row, so only it takes cuDNN
  cudnn.fault = test::CudnnFault::nan_gradient;
  const Trial trial = trial_on(gpu);
  EXPECT_TRUE(trial.steps[0].is_finite());
  EXPECT_EQ(cudnn.calls, world.rank() == 0 ? 6 : 0);  // three long documents, both ways, and none in the evaluation
  EXPECT_EQ(trial.steps[0].gradient_norm,
            trial_on(DeviceWith(test::emulated_hopper_kernels(0))).steps[0].gradient_norm);
}

TEST_F(GpuStep, CudnnStaysIfItWasNotTheCause) {
  const DeviceWith gpu = checked_hopper();
  model.ropes[0].amplitude = NAN;
  EXPECT_FALSE(trial_on(gpu).steps[0].is_finite());
  EXPECT_EQ(cudnn.calls, world.rank() == 0 ? 9 : 0);  // the evaluation takes it again
}

struct StrideWatcher : kernels::ReferenceKernels {
  at::Tensor logit_summary(const at::Tensor& logits, const at::Tensor& targets, int64_t first_token,
                           double cap) const override {
    strides.insert(logits.stride(0));
    return ReferenceKernels::logit_summary(logits, targets, first_token, cap);
  }
  static inline std::set<int64_t> strides;
};

TEST_F(GpuStep, TheRowsOfAnOddVocabularysLogitsAreAligned) {
  run.tensor_model_parallel_size = 4;
  trial_on(DeviceWith(std::make_unique<StrideWatcher>()));
  EXPECT_THAT(StrideWatcher::strides, testing::ElementsAre(32));  // for 25 or 26 of the 101 tokens
}

TEST_F(GpuStep, Zero3GathersAndReducesOnDifferentCommunicators) {
  run.zero_stage = 3;
  test::fake_nccl_calls().clear();
  trial_on(kernels::CpuDevice(1));
  std::vector<std::string> uses;
  for (const auto& [communicator, calls] : test::fake_nccl_calls()) uses.push_back(join(calls));
  EXPECT_THAT(uses, testing::UnorderedElementsAre("ncclAllGather", "ncclReduceScatter"));
}

}  // namespace
}  // namespace longhaul::train
