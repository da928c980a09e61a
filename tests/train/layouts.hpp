#pragma once

#include <gmock/gmock.h>

#include "longhaul/kernels/cpu_device.hpp"
#include "longhaul/train/trial.hpp"

#include "comm/fake_nccl.hpp"
#include "cuda/emulated.hpp"
#include "support/mpi.hpp"

// What the tests of layouts share: the features to combine, and the comparison with one rank.
namespace longhaul::train {

constexpr int kSteps = 2;
constexpr double kTolerance = 1e-4;

struct Feature {
  std::string key;  // features with the same key exclude each other
  std::string name;
  int ranks;
  std::function<void(RunConfig&)> apply;
};

inline void multiply_sequence(RunConfig& run, int64_t ring) {
  run.sequence_parallel_size = 2 * run.sequence_parallel_size.value_or(1);
  run.context_parallel_size = ring * run.context_parallel_size.value_or(1);
}

inline const std::vector<Feature> kFeatures{
    {"data", "data", 2, [](RunConfig&) {}},
    {"ulysses", "Ulysses", 2, [](RunConfig& run) { multiply_sequence(run, 1); }},
    {"ring", "ring", 2, [](RunConfig& run) { multiply_sequence(run, 2); }},
    {"tensor", "tensor", 2, [](RunConfig& run) { run.tensor_model_parallel_size = 2; }},
    {"pipeline", "pipeline", 2, [](RunConfig& run) { run.pipeline_model_parallel_size = 2; }},
    {"zero", "ZeRO-0", 1, [](RunConfig& run) { run.zero_stage = 0; }},
    {"zero", "ZeRO-2", 1, [](RunConfig& run) { run.zero_stage = 2; }},
    {"zero", "ZeRO-3", 1, [](RunConfig& run) { run.zero_stage = 3; }},
    {"keep", "recomputation around attention", 1, [](RunConfig& run) { run.gradient_checkpointing = true; }},
    {"keep", "full recomputation", 1, [](RunConfig& run) { run.device_memory = 1; }},
    {"activations", "offloaded activations", 1, [](RunConfig& run) { run.offload_activations = true; }},
    {"optimizer", "offloaded optimizer", 1, [](RunConfig& run) { run.offload_optimizer = true; }},
    {"micro", "micro-batch 2", 1, [](RunConfig& run) { run.micro_batch_size = 2; }}};

// A CPU whose copies happen only when they are waited for, so that a missing wait shows.
struct LateDevice : kernels::CpuDevice {
  LateDevice() : CpuDevice(1) {}
  kernels::Pending copy(const at::Tensor& to, const at::Tensor& from) const override {
    return kernels::Pending([to, from] { to.copy_(from); });
  }
  at::Tensor host_buffer(at::IntArrayRef shape, at::ScalarType type) const override {
    return CpuDevice::host_buffer(shape, type).fill_(99);
  }
};

struct EmulatedGpu : LateDevice {
  const kernels::Kernels& kernels() const override { return test::emulated_cuda_kernels(); }
};

inline RunConfig lora_config() {
  RunConfig run = trial_config();
  run.tuner_type = "lora";
  run.lora_rank = 3;
  run.lora_alpha = 4;
  run.lora_dropout = 0.3;
  run.modules_to_save = {"k_norm", "layers.2.self_attn.k_proj"};
  return run;
}

class Layouts : public testing::Test {
 protected:
  Trial alone(const RunConfig& run, int steps = kSteps, int period = INT32_MAX) {
    return run_trial(run, model, steps, world.split(world.rank(), 0), device, *mpi, period, initial, teacher);
  }

  // On the first `count` ranks.
  void expect_as(const Trial& wanted, const RunConfig& run, int count, comm::Transport& transport,
                 const kernels::Device& on, double tolerance = kTolerance) {
    const cluster::Communicator ranks = world.split(world.rank() < count ? 0 : 1, world.rank());
    if (world.rank() >= count) return;
    const Trial trial =
        run_trial(run, model, std::ssize(wanted.steps), ranks, on, transport, INT32_MAX, initial, teacher, nodes);
    EXPECT_LE(trial_error(trial, wanted, ranks), tolerance) << plan_mesh(run, model, count, teacher).describe();
  }

  static RunConfig with(int64_t sequence, int64_t tensor, int64_t pipeline, int64_t zero = 1,
                        RunConfig run = trial_config()) {
    run.sequence_parallel_size = sequence;
    run.tensor_model_parallel_size = tensor;
    run.pipeline_model_parallel_size = pipeline;
    run.zero_stage = zero;
    return run;
  }

  // Where a pair needs only two ranks, the other two make it data-parallel.
  void check_pairs(comm::Transport& transport, size_t first_features, const RunConfig& base = trial_config()) {
    const Trial wanted = alone(base);
    for (size_t first = 0; first < first_features; ++first) {
      for (size_t second = first + 1; second < kFeatures.size(); ++second) {
        if (kFeatures[first].key == kFeatures[second].key) continue;
        SCOPED_TRACE(kFeatures[first].name + " with " + kFeatures[second].name);
        RunConfig run = base;
        kFeatures[first].apply(run);
        kFeatures[second].apply(run);
        expect_as(wanted, run, kFeatures[first].ranks > 1 ? 4 : 2, transport, device);
      }
    }
  }

  const cluster::Communicator& world = test::mpi_cluster().world();
  LateDevice device;
  std::unique_ptr<comm::Transport> mpi = comm::open_transport("mpi", test::mpi_cluster(), device, 60);
  ModelSpec model = trial_model(R"({"num_key_value_heads": 4})");
  weights::Source initial = trial_weights();
  std::optional<FrozenSpec> teacher;
  std::vector<int> nodes;  // of each rank; by default all are on one
};

}  // namespace longhaul::train
