// `fp8_format` on four ranks, with the CPU's stand-in and with the GPU's kernels.
#include "longhaul/kernels/fp8.hpp"

#include <map>

#include "longhaul/kernels/reference.hpp"

#include "support/refusal.hpp"
#include "train/kernel_check.hpp"
#include "train/layouts.hpp"
#include "train/product_check.hpp"

namespace longhaul::train {
namespace {

RunConfig in_fp8(RunConfig run, const char* format = "e4m3") {
  run.fp8_format = format;
  return run;
}

template <class Kernels>
struct DeviceOf : LateDevice {
  const kernels::Kernels& kernels() const override { return own; }
  Kernels own;
};

class Fp8 : public Layouts {
 protected:
  Fp8() { model = trial_model(R"({"num_key_value_heads": 4, "num_hidden_layers": 2})"); }

  // A difference in the last bit can round an FP8 value the other way, and later ones follow. So layouts are held to
  // the distance between FP8 and float32, which is that of all values' roundings.
  void check_every_axis(const RunConfig& plain, int64_t expert_ranks = 1) {
    const RunConfig run = in_fp8(plain);
    const Trial wanted = alone(run, 1);
    const double rounding = trial_error(wanted, alone(plain, 1), world.split(world.rank(), 0));
    EXPECT_GT(rounding, 0.02);
    EXPECT_LT(rounding, 0.5);
    RunConfig ring = with(4, 1, 1, 2, run);
    ring.context_parallel_size = 2;
    ring.device_memory = 1;
    ring.expert_model_parallel_size = expert_ranks;
    expect_as(wanted, with(1, 1, 2, 3, run), 4, *mpi, device, kTolerance);
    expect_as(wanted, ring, 4, *mpi, device, rounding);
    expect_as(wanted, with(1, 2, 1, 1, run), 2, *mpi, EmulatedGpu(), rounding);
  }
};

TEST_F(Fp8, OnEveryAxis) { check_every_axis(trial_config()); }

TEST_F(Fp8, WithLoraAndSomeWeightsThatTrain) {
  RunConfig run = lora_config();
  run.modules_to_save = {"layers.1.self_attn.k_proj"};
  check_every_axis(run);
}

TEST_F(Fp8, WithExperts) {
  model = trial_model(R"({"model_type": "qwen3_moe", "num_hidden_layers": 2, "num_experts": 4,
                          "num_experts_per_tok": 4, "moe_intermediate_size": 8})");
  check_every_axis(trial_config(), 2);
}

struct Watcher : kernels::ReferenceKernels {
  void multiply_fp8(const kernels::Fp8Product& product) const override {
    if (product.left.values.size(0) == 2) ++products[product.left.values.scalar_type()];
    ReferenceKernels::multiply_fp8(product);
  }
  mutable std::map<at::ScalarType, int> products;  // of the row that has two tokens
};

TEST_F(Fp8, TakesTheLayersProductsButNotTheRoutersOrTheHeads) {
  model = trial_model(R"({"model_type": "qwen3_moe", "num_hidden_layers": 1, "num_experts": 3,
                          "num_experts_per_tok": 3, "moe_intermediate_size": 8})");
  const DeviceOf<Watcher> watched;
  const RunConfig run = in_fp8(trial_config(), "hybrid");
  run_trial(run, model, 1, world.split(world.rank(), 0), watched, *mpi);
  constexpr int kProducts = 2 + 3 * 2;  // attention's and the experts'
  EXPECT_EQ(watched.own.products[at::kFloat8_e5m2], kProducts);
  EXPECT_EQ(watched.own.products[at::kFloat8_e4m3fn], 2 * kProducts);  // with the evaluation's
}

struct Ampere : kernels::ReferenceKernels {
  bool multiplies_fp8() const override { return false; }
};

struct Unscaled : kernels::ReferenceKernels {
  void multiply_fp8(const kernels::Fp8Product& product) const override {
    kernels::Fp8Product wrong = product;
    wrong.right.scales = product.right.scales.flip(0);
    ReferenceKernels::multiply_fp8(wrong);
  }
};

TEST_F(Fp8, IsCheckedAtStartUpAndRefusedWhereItIsLacking) {
  const Workload plain{.run = trial_config(), .model = model}, work{.run = in_fp8(plain.run), .model = model};
  const Mesh mesh = plan_mesh(plain.run, model, 1);
  check_kernels(EmulatedGpu(), work, mesh);
  require_fp8(plain.run, DeviceOf<Ampere>());
  EXPECT_THAT(test::refusal([&] { require_fp8(work.run, DeviceOf<Ampere>()); }),
              testing::AllOf(testing::StartsWith("fp8_format"), testing::HasSubstr("8.9")));
  EXPECT_THAT([&] { check_kernels(DeviceOf<Unscaled>(), work, mesh); },
              testing::ThrowsMessage<std::runtime_error>(testing::HasSubstr("the FP8 product kernel is off")));
}

}  // namespace
}  // namespace longhaul::train
