// Each hand-written backward pass against autograd, in float64, on a plain formulation with a dense mask.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/embedding.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/randn.h>
#include <ATen/ops/silu.h>
#include <ATen/ops/zeros.h>
#include <gmock/gmock.h>

#include <cmath>
#include <map>

#include "longhaul/base/hash.hpp"
#include "longhaul/base/text.hpp"
#include "longhaul/kernels/cpu_device.hpp"
#include "longhaul/kernels/reference.hpp"
#include "longhaul/nn/decoder.hpp"
#include "longhaul/nn/delta_net_core.hpp"
#include "longhaul/objective/objective.hpp"

namespace longhaul::nn {
namespace {

using at::Tensor;

struct ReferenceDevice : kernels::CpuDevice {
  ReferenceDevice() : CpuDevice(1) {}
  const kernels::Kernels& kernels() const override { return reference; }
  kernels::ReferenceKernels reference;
};

constexpr const char *kEmbeddingName = "model.embed_tokens.weight", *kHeadName = "lm_head.weight";

// The extras are norms of heads, and biases.
ModelSpec small_model(bool extras, int64_t window) {
  ModelSpec model = describe_model(str(R"({"model_type": ")", extras ? "qwen3" : "llama", R"(", "attention_bias": )",
                                       extras ? "true" : "false", R"(, "vocab_size": 19, "hidden_size": 12,
      "intermediate_size": 10, "num_hidden_layers": 1, "num_attention_heads": 4, "num_key_value_heads": 2,
      "head_dim": 6, "rms_norm_eps": 1e-3, "pad_token_id": 4})"),
                                   "config.json");
  model.ropes = {{.frequencies = {1, 0.3F, 0.01F}, .amplitude = 1.2F}};
  std::vector<SublayerSpec>& sublayers = model.blocks[0].sublayers;
  std::get<AttentionSpec>(sublayers[0].op).window = window;
  auto& mlp = std::get<MlpSpec>(sublayers[1].op);
  mlp.inputs[0].bias = mlp.inputs[1].bias = mlp.output.bias = extras;
  return model;
}

Row small_row() {
  Row row{.document_lengths = {7, 1, 530, 3}};  // one is taller than the attention tiles
  for (int32_t token = 0; token < 541; ++token) {
    row.tokens.push_back(token * 7 % 19);
    row.labels.push_back(token % 3 == 0 ? kNoLabel : token * 5 % 19);
    row.weights.push_back(static_cast<float>(token % 4));
  }
  return row;
}

// A one-layer decoder, and the same weights as autograd's leaves under their Hugging Face names.
class Bench {
 public:
  Bench(const kernels::Device& device, ModelSpec config, Tuning how = {})
      : model(std::move(config)),
        tuning(std::move(how)),
        decoder(model, whole_model(model), {}, tuning),
        shard(shard_tokens({small_row()}, {}, 0, 0.1, std::vector<uint64_t>(tuning.dropout > 0 ? 1 : 0, 7))),
        batch(shard, model.ropes, device, at::kDouble),
        attention(device, shard.spans),
        delta_net(device, shard.spans),
        context{.kernels = device.kernels(),
                .split = split,
                .attention = attention,
                .delta_net = delta_net,
                .batch = batch,
                .carried = carried,
                .mlp_tile_tokens = 200,
                .loss_chunk_tokens = 50},
        input(random({541, model.hidden_size})),
        grad(random(input.sizes())),
        leaf_input(input.clone().requires_grad_()) {
    for (const UnitSpec& unit : decoder.params.units) {
      Params& own = params.emplace_back();
      for (const ParamSpec& spec : unit.params) {
        own.push_back({random(spec.shape()), spec.trains ? at::zeros(spec.shape(), at::kDouble) : Tensor()});
        int64_t row = 0;
        for (const Part& part : spec.parts) {
          leaves[part.tensor.name] =
              own.back().value.narrow(0, row, part.box.rows).clone().requires_grad_(tuning.trains(part.tensor.name));
          if (spec.trains) grads[part.tensor.name] = own.back().grad.narrow(0, row, part.box.rows);
          row += part.box.rows;
        }
      }
    }
  }

  Tensor norm(const std::string& module, const Tensor& x) {
    return x / (x.square().mean(-1, true) + model.head.norm.epsilon).sqrt() * leaves.at(module + ".weight");
  }

  Tensor linear(const std::string& module, const Tensor& x) {
    const auto bias = leaves.find(module + ".bias");
    Tensor plain = at::linear(x, leaves.at(module + ".weight"), bias != leaves.end() ? bias->second : Tensor());
    if (!leaves.contains(module + ".lora_A.weight")) return plain;
    Tensor mask = x.new_ones(x.sizes());
    if (tuning.dropout > 0)
      mask = context.kernels.dropout(mask, {batch.dropout_keys, hash64(module), 0, tuning.dropout}, {});
    const Tensor inner = at::linear(x * mask / (1 - tuning.dropout), leaves.at(module + ".lora_A.weight"));
    return plain + at::linear(inner, leaves.at(module + ".lora_B.weight")) * tuning.alpha / tuning.rank;
  }

  Tensor layer(const Tensor& x) {
    const AttentionSpec& spec = *model.blocks[0].find<AttentionSpec>();
    const std::string own = "model.layers.0.", attn = own + "self_attn.";
    const Tensor normed = norm(own + "input_layernorm", x);
    const auto heads = [&](const std::string& letter) {
      Tensor split_heads = linear(attn + letter + "_proj", normed).unflatten(1, {-1, spec.head_size}).transpose(0, 1);
      if (letter != "v") {
        if (spec.q_norm) split_heads = norm(attn + letter + "_norm", split_heads);
        const std::vector<Tensor> half = split_heads.chunk(2, 2);
        split_heads = split_heads * batch.ropes[0].cos.repeat({1, 2}) +
                      at::cat({-half[1], half[0]}, 2) * batch.ropes[0].sin.repeat({1, 2});
      }
      return split_heads.repeat_interleave(spec.heads / split_heads.size(0), 0);
    };
    const Tensor hidden = at::zeros({541, 541}, at::kBool).logical_not();
    for (int64_t query = 0; query < 541; ++query) {
      const int64_t seen = std::min(shard.positions[query] + 1, spec.window > 0 ? spec.window : 541);
      hidden[query].narrow(0, query + 1 - seen, seen).zero_();
    }
    const Tensor scores = heads("q").bmm(heads("k").mT()) / std::sqrt(spec.head_size);
    const Tensor attended = scores.masked_fill(hidden, -INFINITY).softmax(2).bmm(heads("v")).transpose(0, 1).flatten(1);
    const Tensor middle = x + linear(attn + "o_proj", attended), inner = norm(own + "post_attention_layernorm", middle);
    return middle + linear(own + "mlp.down_proj",
                           at::silu(linear(own + "mlp.gate_proj", inner)) * linear(own + "mlp.up_proj", inner));
  }

  // Returns how many tensors autograd reached.
  int expect_equal_gradients() const {
    int reached = 0;
    for (const auto& [name, leaf] : leaves) {
      if (!leaf.requires_grad()) continue;
      reached += leaf.grad().defined() ? 1 : 0;
      EXPECT_TRUE(close(grads.at(name), leaf.grad().defined() ? leaf.grad() : leaf * 0)) << name;
    }
    return reached;
  }

  static bool close(const Tensor& got, const Tensor& wanted) { return got.allclose(wanted, 1e-9, 1e-10); }
  Tensor random(at::IntArrayRef shape) { return at::randn(shape, generator, at::kDouble) * 0.5; }

  at::Generator generator = at::detail::createCPUGenerator(5);
  ModelSpec model;
  Tuning tuning;
  Decoder decoder;
  TokenShard shard;
  MicroBatch batch;
  LocalAttention attention;
  LocalDeltaNet delta_net;
  TensorSplit split;
  Carried carried;
  Context context;
  Tensor input, grad, leaf_input;
  std::vector<Params> params;
  std::map<std::string, Tensor> leaves, grads;
};

void check_layer(const kernels::Device& device, bool extras, int64_t window, Keep keep) {
  SCOPED_TRACE(testing::Message() << "extras " << extras << ", window " << window << ", keep "
                                  << static_cast<int>(keep));
  Bench bench(device, small_model(extras, window));
  const Block& layer = bench.decoder.layers[0];
  const Params& params = bench.params[bench.decoder.params.first_layer_unit];
  Tapes saved;
  const Tensor output = layer.forward(bench.context, params, bench.input, keep, saved),
               wanted = bench.layer(bench.leaf_input);
  EXPECT_EQ(saved[0].slots().empty(), keep == Keep::input);       // attention's
  EXPECT_EQ(saved[1].slots().empty(), keep != Keep::everything);  // the MLP's
  wanted.backward(bench.grad);
  EXPECT_TRUE(Bench::close(output, wanted));
  EXPECT_TRUE(Bench::close(layer.backward(bench.context, params, bench.grad, saved), bench.leaf_input.grad()));
  EXPECT_EQ(bench.expect_equal_gradients(), extras ? 18 : 9);
}

TEST(Autograd, Layer) {
  for (const Keep keep : {Keep::everything, Keep::attention, Keep::input}) {
    for (const int64_t window : {0, 1, 5, 300}) {
      check_layer(ReferenceDevice(), window != 5, window, keep);
      check_layer(kernels::CpuDevice(1), window != 0, window, keep);
    }
  }
}

// The last layer, whose output matters only where there is a label.
void check_tuned_layer(const Tuning& tuning, Keep keep, int trained) {
  const ReferenceDevice device;
  Bench bench(device, small_model(true, 0), tuning);
  bench.context.only_labelled = true;
  const Tensor labelled = at::zeros({541, 1}, at::kDouble).index_fill_(0, bench.batch.labelled, 1);
  const Block& layer = bench.decoder.layers[0];
  const Params& params = bench.params[bench.decoder.params.first_layer_unit];
  Tapes saved;
  const Tensor output = layer.forward(bench.context, params, bench.input, keep, saved),
               wanted = bench.layer(bench.leaf_input);
  if (keep == Keep::everything) {
    EXPECT_EQ(saved[1].read(0).size(0), bench.batch.labelled.size(0));
  }
  wanted.backward(bench.grad * labelled);
  EXPECT_TRUE(Bench::close(output * labelled, wanted * labelled));
  EXPECT_TRUE(
      Bench::close(layer.backward(bench.context, params, bench.grad * labelled, saved), bench.leaf_input.grad()));
  EXPECT_EQ(bench.expect_equal_gradients(), trained);
}

const std::vector<std::string> kEveryLinear{"q_proj",    "k_proj",  "v_proj",   "o_proj",
                                            "gate_proj", "up_proj", "down_proj"};
const std::vector<std::pair<Tuning, int>> kTunings{
    // each with the number of a layer's tensors that train
    {{}, 18},
    {{3, 5, 0, false, kEveryLinear}, 14},
    {{2, 3, 0.4, false, kEveryLinear, {"k_proj", "q_norm", "lm_head"}}, 15},
    {{.frozen_prefixes = {"model.embed", "model.layers.0.self_attn.k_proj.b", "model.layers.0.mlp.gate",
                          "model.layers.0.input"}},
     14}};

TEST(Autograd, AdaptersFrozenTensorsAndUnlabelledTokens) {
  for (const auto& [tuning, trained] : kTunings) {
    for (const Keep keep : {Keep::everything, Keep::input}) check_tuned_layer(tuning, keep, trained);
  }
}

TEST(Dropout, KeepsItsShareIndependentlyForEachTokenColumnAndModule) {
  const kernels::ReferenceKernels kernels;
  const Tensor ones = at::zeros({500, 400}, at::kDouble) + 1, keys = ones.select(1, 0).cumsum(0).to(at::kLong);
  const Tensor mask = kernels.dropout(ones, {keys, 1, 0, 0.25}, {}),
               other = kernels.dropout(ones, {keys, 2, 0, 0.25}, {});
  EXPECT_NEAR(mask.mean().item<double>(), 0.75, 0.005);
  for (const Tensor& neighbour : {mask.roll(1, 0), mask.roll(1, 1), other}) {
    EXPECT_NEAR((mask * neighbour).mean().item<double>(), 0.75 * 0.75, 0.005);
  }
}

// With the tables frozen, and rows of the adapter's for some tokens: alone, in a stretch, the padding and the last.
Tuning with_token_rows() {
  const std::vector<int64_t> tokens{0, 4, 7, 8, 9, 18};
  return {.rank = 1, .trained_tokens = {{module_of(kEmbeddingName), tokens}, {module_of(kHeadName), tokens}}};
}

Tensor table_of(const Bench& bench, const std::string& name) {
  const std::vector<int64_t> tokens = bench.tuning.tokens_of(name);
  if (tokens.empty()) return bench.leaves.at(name);
  const Tensor places = at::zeros({std::ssize(tokens)}, at::kLong);
  std::ranges::copy(tokens, places.data_ptr<int64_t>());
  return bench.leaves.at(name).index_copy(0, places, bench.leaves.at(module_of(name).append(kTokenRows)));
}

TEST(Autograd, Embedding) {
  const ReferenceDevice device;
  for (const Tuning& tuning : {Tuning(), with_token_rows()}) {
    Bench bench(device, small_model(false, 0), tuning);
    const Params& table = bench.params[bench.decoder.params.embedding_unit];
    const Tensor wanted =
        at::embedding(table_of(bench, kEmbeddingName), bench.batch.tokens, bench.model.embedding.padding_token);
    wanted.backward(bench.grad);
    EXPECT_TRUE(Bench::close(bench.decoder.embedding->forward(bench.context, table), wanted));
    bench.decoder.embedding->backward(bench.context, table, bench.grad);
    EXPECT_EQ(bench.expect_equal_gradients(), 1);
  }
}

TEST(Autograd, LossHead) {
  const ReferenceDevice device;
  for (const auto& [dft, tuning] : {std::pair(false, Tuning()), {true, Tuning()}, {false, with_token_rows()}}) {
    Bench bench(device, small_model(false, 0), tuning);
    const Tensor logits = at::linear(bench.norm("model.norm", bench.leaf_input), table_of(bench, kHeadName))
                              .index_select(0, bench.batch.labelled);
    const Tensor losses = -logits.log_softmax(1).gather(1, bench.batch.targets.unsqueeze(1)).squeeze(1);
    const Tensor wanted = ((dft ? losses * (-losses).exp().detach() : losses) * bench.batch.weights).sum();
    wanted.backward();
    const Totals totals({}, at::kCPU);
    const HeadPass head(*bench.decoder.head, bench.context, bench.params[bench.decoder.params.norm_unit],
                        bench.params[bench.decoder.params.head_unit], bench.input, true);
    objective::Supervised(dft).run(0, head, totals);
    const Tensor grad = head.input_gradient();
    EXPECT_TRUE(Bench::close(totals.values()[Totals::kLoss], wanted));
    EXPECT_EQ(totals.values()[Totals::kCorrect].item<double>(),
              (logits.argmax(1) == bench.batch.targets).sum().item<double>());
    EXPECT_TRUE(Bench::close(grad, bench.leaf_input.grad()));
    EXPECT_EQ(bench.expect_equal_gradients(), tuning.rank > 0 ? 1 : 2);
  }
}

}  // namespace
}  // namespace longhaul::nn
