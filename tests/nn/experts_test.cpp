// Mixtures of experts on one rank.
#include "longhaul/base/text.hpp"
#include "longhaul/kernels/cpu_device.hpp"
#include "longhaul/kernels/reference.hpp"

#include "nn/mixture.hpp"

namespace longhaul::nn::test {
namespace {

const kernels::Device& cpu() {
  static const kernels::CpuDevice device(1);
  return device;
}

ExpertsSpec unnormalized() {
  ExpertsSpec spec = plain_experts();
  spec.router.normalizes = false;
  return spec;
}

ExpertsSpec clamped_with_biases() {
  ExpertsSpec spec = plain_experts();
  spec.activation = Activation::clamped;
  spec.bias = spec.router.logits.bias = true;
  return spec;
}

ExpertsSpec grouped_sigmoids() {
  ExpertsSpec spec = plain_experts();
  spec.router.scores = RouterSpec::Scores::sigmoid;
  spec.router.correction = "router.correction";
  spec.router.groups = 2;
  spec.router.scale = 2.5;
  spec.shared = mlp_named("shared");
  return spec;
}

BlockSpec beside_an_mlp() {
  ExpertsSpec spec = plain_experts();
  spec.activation = Activation::gelu;
  spec.norm = norm_named("before_experts");
  spec.router.input_scale = "router.scale";
  spec.router.epsilon = 0.1;
  spec.router.expert_scales = "router.per_expert_scale";
  return {
      .sublayers = {{.before = norm_named("before"), .op = mlp_named("mlp"), .after = norm_named("after_mlp")},
                    {.op = spec, .after = norm_named("after_experts"), .scale = 0.7, .joined = norm_named("joined")}}};
}

std::map<std::string, BlockSpec> all_kinds() {
  return {{"plain", block_of(plain_experts())},
          {"not normalized", block_of(unnormalized())},
          {"gated shared expert", block_of(with_gated_shared_expert(plain_experts()))},
          {"clamped, with biases", block_of(clamped_with_biases())},
          {"grouped sigmoids", block_of(grouped_sigmoids())},
          {"beside an MLP", beside_an_mlp()}};
}

void scale_up_experts(const std::string& name, const Tensor& values) {  // so that the clamps take hold
  if (name == "experts.gate_up_proj.weight") values.mul_(3);
}

TEST(Experts, EqualAutogradAtEveryLevelOfKeeping) {
  for (const auto& [name, block] : all_kinds()) {
    for (const Keep keep : {Keep::input, Keep::attention, Keep::everything}) {
      SCOPED_TRACE(str(name, ", keeping ", static_cast<int>(keep)));
      Mixture(cpu(), block, {.keep = keep, .coefficient = 0.3, .adjust = scale_up_experts}).expect_as_autograd();
    }
  }
}

TEST(Experts, EqualAutogradInOneTileAndWithoutBalancing) {
  for (const auto& [name, block] : all_kinds()) {
    SCOPED_TRACE(name);
    Mixture(cpu(), block, {.tile_tokens = 1000}).expect_as_autograd();
  }
}

TEST(Experts, UnlabelledTokensAreLeftOutButStillCounted) {
  for (const auto& [name, block] : all_kinds()) {
    SCOPED_TRACE(name);
    Mixture(cpu(), block, {.keep = Keep::input, .only_labelled = true, .coefficient = 0.3}).expect_as_autograd();
  }
}

TEST(Experts, AdaptersOfExpertsAndRouters) {
  const Tuning tuning{.rank = 2,
                      .alpha = 1,
                      .target_modules = {"up_proj", "shared_gate"},
                      .target_parameters = {"gate_up_proj", "down_proj", "router.weight"}};
  for (const auto& [name, block] : all_kinds()) {
    for (const Keep keep : {Keep::input, Keep::everything}) {
      SCOPED_TRACE(str(name, ", keeping ", static_cast<int>(keep)));
      Mixture(cpu(), block, {.tuning = tuning, .keep = keep, .coefficient = 0.3}).expect_as_autograd();
    }
  }
}

// Counts the rows that meet an adapter's down matrix.
struct InnerCounter : kernels::CpuDevice {
  struct Counting : kernels::ReferenceKernels {
    void lora_inner(const Tensor& inner, const Tensor& input, const Tensor& down,
                    const std::vector<kernels::Dropout>& masks, double scale) const override {
      rows += input.size(0);
      ReferenceKernels::lora_inner(inner, input, down, masks, scale);
    }

    mutable int64_t rows = 0;
  };

  InnerCounter() : CpuDevice(1) {}
  const kernels::Kernels& kernels() const override { return counting; }

  Counting counting;
};

// The router and the shared expert's gate are always recomputed. They see the padding too.
TEST(Experts, AdaptersTakeNoProductTwice) {
  constexpr int64_t kOfExperts = 2 * kChosen * 33, kOfGates = 2 * 34;
  const Tuning tuning{.rank = 2,
                      .alpha = 1,
                      .target_modules = {"shared_gate"},
                      .target_parameters = {"gate_up_proj", "down_proj", "router.weight"}};
  for (const Keep keep : {Keep::input, Keep::everything}) {
    const InnerCounter device;
    Mixture mixture(device, block_of(with_gated_shared_expert(plain_experts())), {.tuning = tuning, .keep = keep});
    mixture.forward();
    EXPECT_EQ(std::exchange(device.counting.rows, 0), kOfExperts + kOfGates);
    mixture.backward();
    EXPECT_EQ(device.counting.rows, (keep == Keep::input ? kOfExperts : 0) + kOfGates);
  }
}

TEST(Experts, AMicroBatchOfPaddingHasNoRows) {
  Mixture(cpu(), block_of(with_gated_shared_expert(plain_experts())), {.documents = {}, .coefficient = 0.3})
      .expect_as_autograd();
}

TEST(Experts, TiesGoToTheFirstExperts) {
  const auto no_router = [](const std::string& name, const Tensor& values) {
    if (name.starts_with("router.")) values.zero_();
  };
  for (const ExpertsSpec& spec : {plain_experts(), grouped_sigmoids()}) {
    Mixture mixture(cpu(), block_of(spec), {.adjust = no_router});
    mixture.expect_as_autograd();
    EXPECT_TRUE(mixture.tally.loads[0].narrow(0, 0, kChosen).eq(33).all().item<bool>());
    EXPECT_EQ(mixture.tally.loads.sum().item<double>(), 33 * kChosen);
  }
}

TEST(Experts, RecomputingChangesNoBit) {
  for (const auto& [name, block] : all_kinds()) {
    Mixture kept(cpu(), block, {.coefficient = 0.3}), again(cpu(), block, {.keep = Keep::input, .coefficient = 0.3});
    for (Mixture* mixture : {&kept, &again}) {
      mixture->forward();
      mixture->backward();
    }
    EXPECT_TRUE(kept.grad_input.equal(again.grad_input)) << name;
    for (size_t id = 0; id < kept.params.size(); ++id) {
      EXPECT_TRUE(!kept.params[id].grad.defined() || kept.params[id].grad.equal(again.params[id].grad)) << name;
    }
  }
}

// The correction takes part in choosing and in nothing else.
TEST(Experts, RecomputingKeepsTheChoices) {
  BlockSpec block = block_of(grouped_sigmoids());
  block.sublayers.front().after = norm_named("after");  // which makes the backward pass run the op again
  Mixture steady(cpu(), block, {.keep = Keep::input}), swayed(cpu(), block, {.keep = Keep::input});
  steady.forward();
  swayed.forward();
  const auto correction = std::ranges::find_if(swayed.params, [](const Param& param) { return !param.grad.defined(); });
  correction->value.neg_();
  steady.backward();
  swayed.backward();
  EXPECT_TRUE(steady.grad_input.equal(swayed.grad_input));
}

TEST(Experts, TheTapeHoldsWhatTheSpecDeclares) {
  const ExpertsSpec spec = with_gated_shared_expert(plain_experts());
  for (const Keep keep : {Keep::input, Keep::everything}) {
    Mixture mixture(cpu(), block_of(spec), {.keep = keep});
    mixture.forward();
    double bytes = 0;  // as in float32
    for (const Tensor& slot : mixture.tapes.front().slots()) {
      bytes += slot.defined() ? 4 * static_cast<double>(slot.numel()) : 0;
    }
    const double padding = keep == Keep::everything ? 4 * kChosen * 2 * kWidth : 0;
    EXPECT_EQ(bytes + padding,
              spec.cost({.tokens = 34, .tile_tokens = 7, .element = 4, .hidden_size = kHidden}).kept[keep]);
  }
}

}  // namespace
}  // namespace longhaul::nn::test
