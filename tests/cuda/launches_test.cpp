// What LoRA adds to the launches and the arithmetic of a layer on a GPU.
#include <ATen/ops/ones.h>
#include <ATen/record_function.h>
#include <gmock/gmock.h>

#include <set>
#include <string_view>

#include "longhaul/base/text.hpp"
#include "longhaul/kernels/cpu_device.hpp"
#include "longhaul/kernels/reference.hpp"
#include "longhaul/nn/decoder.hpp"
#include "longhaul/nn/delta_net_core.hpp"

#include "cuda/emulated.hpp"
#include "cuda/host/last_blocks.hpp"

namespace longhaul::nn {
namespace {

constexpr int64_t kTokens = 9, kHidden = 32, kKeys = 16, kWidth = 48;

// Every ATen operator that longhaul itself calls counts as a launch, unless it is known to touch no values.
int launches = 0, depth = 0;

std::unique_ptr<at::ObserverContext> enter(const at::RecordFunction& call) {
  static const std::set<std::string_view> kFree{"aten::empty",  "aten::new_empty", "aten::narrow",    "aten::t",
                                                "aten::select", "aten::view",      "aten::unflatten", "aten::flatten",
                                                "aten::slice",  "aten::transpose"};
  if (depth++ == 0 && !kFree.contains(call.name())) ++launches;
  return nullptr;
}

void leave(const at::RecordFunction& /*call*/, at::ObserverContext* /*context*/) { --depth; }

// Of one Llama layer, forward and backward.
int launches_of(const kernels::Kernels& kernels, const Tuning& tuning, Keep keep) {
  const ModelSpec model =
      describe_model(str(R"({"model_type": "llama", "vocab_size": 19, "num_hidden_layers": 1, "num_attention_heads": 4,
              "num_key_value_heads": 2, "hidden_size": )",
                         kHidden, R"(, "intermediate_size": )", kWidth, "}"),
                     "the model");
  const Decoder decoder(model, whole_model(model), {}, tuning);
  const kernels::CpuDevice device(1);
  const std::vector<int32_t> tokens(kTokens, 1);
  const TokenShard shard = shard_tokens({{.tokens = tokens, .labels = tokens, .document_lengths = {kTokens}}}, {}, 0, 1,
                                        std::vector<uint64_t>(tuning.dropout > 0 ? 1 : 0, 7));
  const MicroBatch batch(shard, model.ropes, device, at::kBFloat16);
  LocalAttention attention(device, shard.spans);
  LocalDeltaNet delta_net(device, shard.spans);
  const TensorSplit split;
  Carried carried;
  const Context context{.kernels = kernels,
                        .split = split,
                        .attention = attention,
                        .delta_net = delta_net,
                        .batch = batch,
                        .carried = carried,
                        .mlp_tile_tokens = kTokens};
  Params params;
  for (const ParamSpec& spec : decoder.params.units[decoder.params.first_layer_unit].params) {
    params.push_back({.value = at::ones(spec.shape(), at::kBFloat16),
                      .grad = spec.trains ? at::ones(spec.shape(), at::kFloat) : Tensor()});
  }
  const Tensor input = at::ones({kTokens, kHidden}, at::kBFloat16);

  launches = -grids_launched();
  const at::CallbackHandle handle = at::addThreadLocalCallback(at::RecordFunctionCallback(enter, leave));
  Tapes tapes;
  const Tensor output = decoder.layers[0].forward(context, params, input, keep, tapes);
  decoder.layers[0].backward(context, params, output, tapes);
  at::removeCallback(handle);
  return launches + grids_launched();
}

const Tuning kFrozen{.trains_nothing = true};

Tuning lora(int64_t rank, double dropout) {
  return {.rank = rank,
          .alpha = 1,
          .dropout = dropout,
          .target_modules = {"q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"}};
}

int added_by_lora(int64_t rank, double dropout, Keep keep) {
  const kernels::Kernels& gpu = test::emulated_cuda_kernels();
  return launches_of(gpu, lora(rank, dropout), keep) - launches_of(gpu, kFrozen, keep);
}

TEST(LoraLaunches, OfALayerWithSevenAdapters) {
  for (const int64_t rank : {8, 16}) {
    EXPECT_EQ(added_by_lora(rank, 0.05, Keep::everything), 37);
    EXPECT_EQ(added_by_lora(rank, 0.05, Keep::input), 47);
  }
  EXPECT_EQ(added_by_lora(64, 0, Keep::everything), 33);
  EXPECT_EQ(added_by_lora(64, 0, Keep::input), 43);
  EXPECT_EQ(added_by_lora(64, 0.05, Keep::everything), 67);  // a dropped copy for each of cuBLAS's products
  EXPECT_EQ(added_by_lora(64, 0.05, Keep::input), 87);
}

struct CountingKernels : kernels::ReferenceKernels {
  void multiply(const Tensor& out, const Tensor& left, const Tensor& right, double scale, bool add) const override {
    multiplications += out.numel() * left.size(1);
    ReferenceKernels::multiply(out, left, right, scale, add);
  }
  void add_weight_gradient(const Tensor& grad_weight, const Tensor& grad_out, const Tensor& input) const override {
    multiplications += grad_weight.numel() * input.size(0);
    ReferenceKernels::add_weight_gradient(grad_weight, grad_out, input);
  }
  mutable int64_t multiplications = 0;
};

// Each matrix takes part in one product forward and two backward.
TEST(LoraLaunches, NoProductIsComputedTwice) {
  constexpr int64_t kRank = 8, kInputs = 6 * kHidden + kWidth, kOutputs = 3 * kHidden + 2 * kKeys + 2 * kWidth;
  for (const double dropout : {0.0, 0.05}) {
    const CountingKernels with, without;
    launches_of(with, lora(kRank, dropout), Keep::everything);
    launches_of(without, kFrozen, Keep::everything);
    EXPECT_EQ(with.multiplications - without.multiplications, 3 * kTokens * kRank * (kInputs + kOutputs));
  }
}

}  // namespace
}  // namespace longhaul::nn
