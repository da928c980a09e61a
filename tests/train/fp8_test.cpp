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

// Those of the matrices, as their first moments. A vector's few values vary too much.
Trial gradients_of(Trial trial) {
  std::erase_if(trial.state, [](const auto& entry) {
    const auto& [name, slot] = entry.first;
    return slot != checkpoint::Slot::first_moment || name.ends_with("bias") || name.ends_with("norm.weight");
  });
  return trial;
}

template <class Kernels>
struct DeviceOf : LateDevice {
  const kernels::Kernels& kernels() const override { return own; }
  Kernels own;
};

class Fp8 : public Layouts {
 protected:
  Fp8() { model = trial_model(R"({"num_key_value_heads": 4, "num_hidden_layers": 2})"); }

  // The worst relative error of a step's loss, its gradient's norm or a matrix's gradient, on the first `count` ranks.
  double error_of(const RunConfig& run, int count, const kernels::Device& on, const Trial& wanted) {
    const cluster::Communicator ranks = world.split(world.rank() < count ? 0 : 1, world.rank());
    return world.rank() < count ? trial_error(gradients_of(run_trial(run, model, 1, ranks, on, *mpi)), wanted, ranks)
                                : 0;
  }

  // A change in a value's last bit can round it the other way in FP8. The ring makes a few such changes, and the tensor
  // split, whose partial products are bfloat16, makes many. So they are held to FP8's own distance from float32.
  void check_every_axis(RunConfig plain, const kernels::Device& split_on, int64_t expert_ranks = 1) {
    plain.global_batch_size = 3;
    const RunConfig run = in_fp8(plain);
    const Trial wanted = gradients_of(alone(run, 1));
    const double rounding = error_of(plain, 4, device, wanted);
    EXPECT_THAT(rounding, testing::AllOf(testing::Gt(0.03), testing::Lt(0.5)));
    RunConfig ring = with(4, 1, 1, 2, run);
    ring.context_parallel_size = 2;
    ring.device_memory = 1;
    ring.expert_model_parallel_size = expert_ranks;
    EXPECT_LE(error_of(with(1, 1, 2, 3, run), 4, device, wanted), kTolerance);
    EXPECT_LE(error_of(ring, 4, device, wanted), rounding / 10);
    EXPECT_LE(error_of(with(1, 2, 1, 1, run), 2, split_on, wanted), rounding);
  }
};

TEST_F(Fp8, OnEveryAxis) { check_every_axis(trial_config(), device); }

TEST_F(Fp8, WithLoraAndSomeWeightsThatTrain) {
  RunConfig run = lora_config();
  run.modules_to_save = {"layers.1.self_attn.k_proj"};
  check_every_axis(run, EmulatedGpu());
}

TEST_F(Fp8, WithExperts) {
  model = trial_model(R"({"model_type": "qwen3_moe", "num_hidden_layers": 2, "num_experts": 4,
                          "num_experts_per_tok": 4, "moe_intermediate_size": 8})");
  check_every_axis(trial_config(), device, 2);
}

struct Watcher : kernels::ReferenceKernels {
  void multiply_fp8(const kernels::Fp8Product& product) const override {
    if (product.left.values.size(0) <= 2) ++products[product.left.values.scalar_type()];
    ReferenceKernels::multiply_fp8(product);
  }
  mutable std::map<at::ScalarType, int> products;  // of the row that has two tokens
};

TEST_F(Fp8, TakesTheLayersProductsButNotTheRoutersOrTheHeads) {
  model = trial_model(R"({"model_type": "qwen3_moe", "num_hidden_layers": 1, "num_experts": 3,
                          "num_experts_per_tok": 3, "moe_intermediate_size": 8})");
  const cluster::Communicator own = world.split(world.rank(), 0);
  const DeviceOf<Watcher> watched;
  const RunConfig run = in_fp8(trial_config(), "hybrid");
  run_trial(run, model, 1, own, watched, *mpi);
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
  if (!world.is_root()) return;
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
