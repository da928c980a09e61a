#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/conv1d.h>
#include <ATen/ops/randn.h>
#include <ATen/ops/silu.h>
#include <ATen/ops/softplus.h>
#include <ATen/record_function.h>
#include <gmock/gmock.h>
#include <torch/library.h>

#include <cmath>
#include <numeric>

#include "longhaul/kernels/cpu_device.hpp"
#include "longhaul/kernels/reference.hpp"
#include "longhaul/nn/delta_net_core.hpp"
#include "longhaul/nn/op.hpp"

#include "kernels/cpu/kernels.hpp"
#include "support/delta_rule.hpp"

namespace longhaul::nn {
namespace {

using kernels::DeltaHeads;
using Tensors = std::vector<Tensor>;
using Lengths = std::vector<int32_t>;

constexpr int64_t kHidden = 12, kTaps = 4;
constexpr double kEpsilon = 1e-3;
constexpr DeltaHeads kHeads{.key_heads = 3, .value_heads = 6, .key_size = 20, .value_size = 33};

Tensor normal(at::IntArrayRef shape, uint64_t seed) { return at::randn(shape, at::detail::createCPUGenerator(seed)); }

// One op, whose weights are drawn in float32 whatever its type.
class Layer {
 public:
  enum : ParamId { kInputs, kOutput, kConvolution, kLogRate, kStepBias, kNorm };

  Layer(const kernels::Device& device, at::ScalarType type, const DeltaHeads& heads = kHeads)
      : device_(device), type_(type), heads_(heads) {
    const int64_t outputs = heads.channels() + heads.value_channels() + 2 * heads.value_heads;
    for (const std::vector<int64_t>& shape : {std::vector{outputs, kHidden},
                                              {kHidden, heads.value_channels()},
                                              {heads.channels(), kTaps},
                                              {heads.value_heads},
                                              {heads.value_heads},
                                              {heads.value_size}}) {
      const bool is_wide = params_.size() == kLogRate || params_.size() == kStepBias;
      const Tensor value = normal(shape, params_.size()) * 0.5 - (is_wide ? 2 : 0);
      params_.push_back({.value = device.upload(value).to(is_wide ? kernels::wide(type) : type)});
    }
    const auto linear = [](ParamId weight, int64_t inputs, int64_t columns) {
      LinearParams held{.inputs = inputs, .outputs = columns};
      held.products.push_back({.outputs = columns, .weight = weight});
      return held;
    };
    op_ = make_op(DeltaNetSpec{.key_size = heads.key_size, .value_size = heads.value_size},
                  {.inputs = linear(kInputs, kHidden, outputs),
                   .output = linear(kOutput, heads.value_channels(), kHidden),
                   .convolution = kConvolution,
                   .log_rate = kLogRate,
                   .step_bias = kStepBias,
                   .norm = {.weight = kNorm, .epsilon = kEpsilon},
                   .key_heads = heads.key_heads,
                   .value_heads = heads.value_heads});
  }

  // The output, then the gradients of the input and of each parameter.
  Tensors run(
      const Lengths& lengths, const Tensor& given, const Tensor& grad, Keep keep = Keep::everything,
      const std::function<void()>& before_pass = [] {}) const {
    Params params = params_;
    for (Param& param : params) param.grad = param.value.new_zeros(param.value.sizes(), kernels::wide(type_));
    const TensorSplit split;
    LocalAttention attention(device_, lengths);
    LocalDeltaNet core(device_, lengths);
    const MicroBatch batch({}, {}, device_, type_);
    Carried carried;
    const Context context{.kernels = device_.kernels(),
                          .split = split,
                          .attention = attention,
                          .delta_net = core,
                          .batch = batch,
                          .carried = carried};
    const Tensor input = given.to(type_);
    Tape tape(keep);
    before_pass();
    Tensors results{op_->forward(context, params, input, tape)};
    before_pass();
    if (keep != Keep::everything) {
      tape.keep_everything();
      op_->forward(context, params, input, tape);
    }
    results.push_back(op_->backward(context, params, grad.to(type_), input, tape));
    for (const Param& param : params) results.push_back(param.grad);
    return results;
  }

  // The same from the definition, a document at a time.
  Tensors by_autograd(const Lengths& lengths, const Tensor& input, const Tensor& grad) const {
    Tensors leaves{input.to(type_).requires_grad_()}, outputs;
    for (const Param& param : params_) leaves.push_back(param.value.clone().requires_grad_());
    const Tensors weights(leaves.begin() + 1, leaves.end());
    for (const Tensor& document : leaves[0].split_with_sizes(std::vector<int64_t>(lengths.begin(), lengths.end()))) {
      outputs.push_back(defined(weights, document));
    }
    Tensors results{at::cat(outputs)};
    results[0].backward(grad.to(type_));
    for (const Tensor& leaf : leaves) results.push_back(leaf.grad());
    return results;
  }

 private:
  Tensor defined(const Tensors& weights, const Tensor& input) const {
    const int64_t keys = heads_.key_channels(), values = heads_.value_channels(), heads = heads_.value_heads;
    const Tensors projected =
        input.mm(weights[kInputs].t()).split_with_sizes({heads_.channels(), values, heads, heads}, 1);
    const Tensor convolved =
        at::conv1d(projected[0].t(), weights[kConvolution].unsqueeze(1), {}, 1, kTaps - 1, 1, heads_.channels());
    const Tensors qkv = at::silu(convolved.narrow(1, 0, input.size(0)).t()).split_with_sizes({keys, keys, values}, 1);
    const auto unit = [&](const Tensor& channels) {
      const Tensor vectors = channels.unflatten(1, {-1, heads_.key_size}).repeat_interleave(heads_.group(), 1);
      return vectors / (vectors.square().sum(2, true) + 1e-6).sqrt();
    };
    Tensor state = input.new_zeros({heads, heads_.key_size, heads_.value_size});
    const Tensor out = test::token_by_token(
        unit(qkv[0]) / std::sqrt(heads_.key_size), unit(qkv[1]), qkv[2].unflatten(1, {heads, -1}),
        -weights[kLogRate].exp() * at::softplus(projected[3] + weights[kStepBias]), projected[2].sigmoid(), state);
    const Tensor normed = out / (out.square().mean(2, true) + kEpsilon).sqrt() * weights[kNorm];
    return (normed.flatten(1) * at::silu(projected[1])).mm(weights[kOutput].t());
  }

  const kernels::Device& device_;
  at::ScalarType type_;
  DeltaHeads heads_;
  Params params_;
  std::unique_ptr<Op> op_;
};

struct Packed {
  explicit Packed(Lengths given)
      : lengths(std::move(given)),
        input(normal({std::accumulate(lengths.begin(), lengths.end(), 0), kHidden}, 100)),
        grad(normal(input.sizes(), 101)) {}

  Tensors through(const Layer& layer, Keep keep = Keep::everything) const {
    return layer.run(lengths, input, grad, keep);
  }

  Lengths lengths;
  Tensor input, grad;
};

void expect_same_bits(const Tensors& got, const Tensors& wanted) {
  for (size_t index = 0; index < wanted.size(); ++index) EXPECT_TRUE(got[index].equal(wanted[index])) << index;
}

TEST(DeltaNet, EqualsAutogradOfItsDefinition) {
  const kernels::CpuDevice device(1);
  const Packed row({7, 1, 200, 2, 64, 3});
  const Tensors exact = Layer(device, at::kDouble).by_autograd(row.lengths, row.input, row.grad);
  for (const auto& [type, tolerance] : {std::pair(at::kDouble, 1e-11), {at::kFloat, 1e-5}, {at::kBFloat16, 4e-2}}) {
    const Tensors got = row.through(Layer(device, type));
    for (size_t index = 0; index < exact.size(); ++index) {
      EXPECT_LE(((got[index] - exact[index]).norm() / exact[index].norm()).item<double>(), tolerance) << type << index;
    }
  }
}

TEST(DeltaNet, RecomputingChangesNoBit) {
  const kernels::CpuDevice device(1);
  const Packed row({7, 1, 200, 2});
  for (const at::ScalarType type : {at::kFloat, at::kBFloat16}) {
    const Layer layer(device, type);
    for (const Keep keep : {Keep::attention, Keep::input})
      expect_same_bits(row.through(layer, keep), row.through(layer));
  }
}

// With longhaul's own matrix products: a library's may round by the shape.
TEST(DeltaNet, NeitherThreadsNorOtherDocumentsChangeABit) {
  struct FixedProducts : kernels::CpuDevice {
    using CpuDevice::CpuDevice;
    const kernels::Kernels& kernels() const override { return own; }
    kernels::CpuKernels own{*kernels::simd::usable_routines().front(), kernels::CpuKernels::Products::own};
  };
  const Packed row({5, 301, 900}), other({130, 2, 1, 301, 64});
  const Tensors wanted = row.through(Layer(FixedProducts(1), at::kFloat));
  expect_same_bits(row.through(Layer(FixedProducts(3), at::kFloat)), wanted);

  other.input.fill_(NAN).narrow(0, 133, 301).copy_(row.input.narrow(0, 5, 301));
  other.grad.fill_(NAN).narrow(0, 133, 301).copy_(row.grad.narrow(0, 5, 301));
  const Tensors moved = other.through(Layer(FixedProducts(2), at::kFloat));
  for (const size_t index : {0, 1})
    EXPECT_TRUE(moved[index].narrow(0, 133, 301).equal(wanted[index].narrow(0, 5, 301)));
}

// Counts the ATen operators that compute, but not those that they call.
struct Calls {
  static bool computes(const at::RecordFunction& call) {
    const c10::FunctionSchema schema = call.operator_schema().value();
    const bool is_view = std::ranges::any_of(schema.returns(), [](const c10::Argument& result) {
      return result.alias_info() != nullptr && !result.alias_info()->isWrite();
    });
    return !is_view && schema.name().find("empty") == std::string::npos;
  }

  Calls()
      : handle(at::addThreadLocalCallback(at::RecordFunctionCallback(
            [](const at::RecordFunction& call) -> std::unique_ptr<at::ObserverContext> {
              if (computes(call) && depth++ == 0) ++count;
              return nullptr;
            },
            [](const at::RecordFunction& call, at::ObserverContext*) { depth -= computes(call) ? 1 : 0; }))) {
    count = 0;
  }
  Calls(const Calls&) = delete;
  ~Calls() { at::removeCallback(handle); }

  static inline int64_t count = 0, depth = 0;
  at::CallbackHandle handle;
};

// Its tensors have shapes and no values, so the host cannot wait for one. Its kernels are a GPU's: the reference's, but
// for the fused passes, whose launches are counted here.
struct ShapesAlone : kernels::CpuDevice {
  struct Fused : kernels::ReferenceKernels {
    Tensor convolve(const Tensor& qkv, const kernels::Convolution&, const DeltaHeads&,
                    const kernels::DeltaSpans&) const override {
      Calls::count += 1;
      return qkv.new_empty(qkv.sizes());
    }
    void convolve_backward(const Tensor&, const Tensor&, const kernels::Convolution&, const DeltaHeads&,
                           const kernels::DeltaSpans&, const Tensor&) const override {
      Calls::count += 4;
    }
    Tensor gated_norm(const Tensor& values, const Tensor&, const Tensor&, const kernels::NormOptions&) const override {
      Calls::count += 1;
      return values.new_empty(values.sizes());
    }
    void gated_norm_backward(const Tensor&, const Tensor&, const Tensor&, const Tensor&, const kernels::NormOptions&,
                             const Tensor&) const override {
      Calls::count += 2;
    }
    void add_weight_gradient(const Tensor&, const Tensor&, const Tensor&) const override { Calls::count += 1; }
  };

  ShapesAlone() : CpuDevice(1) {}
  const kernels::Kernels& kernels() const override { return fused; }
  Tensor upload(const Tensor& host) const override {
    return host.new_empty(host.sizes(), host.options().device(at::kMeta));
  }

  Fused fused;
};

// LibTorch has these shapes only in Python.
TORCH_LIBRARY_IMPL(aten, Meta, library) {
  library.impl("abs", [](const Tensor& self) { return self.new_empty(self.sizes()); });
  library.impl("flip", [](const Tensor& self, at::IntArrayRef) { return self.new_empty(self.sizes()); });
  library.impl("index_select", [](const Tensor& self, int64_t dimension, const Tensor& index) {
    std::vector<int64_t> shape = self.sizes().vec();
    shape[dimension] = index.size(0);
    return self.new_empty(shape);
  });
}

// Forward, and backward, at the heads of Qwen3.5 9B.
std::pair<int64_t, int64_t> calls_for(const Lengths& lengths) {
  const ShapesAlone device;
  const Layer layer(device, at::kBFloat16, {.key_heads = 16, .value_heads = 32, .key_size = 128, .value_size = 128});
  const Tensor input = device.upload(Packed(lengths).input).to(at::kBFloat16);
  const Calls calls;
  std::vector<int64_t> before;
  layer.run(lengths, input, input, Keep::everything, [&] { before.push_back(Calls::count); });
  return {before[1] - before[0], Calls::count - before[1]};
}

// docs/gpu-internals.md quotes these.
TEST(DeltaNet, AGpusCallsGrowSlowlyWithTheLengthAndNotWithTheDocuments) {
  const auto one = calls_for({8192});
  EXPECT_THAT(one, testing::Pair(276, 560));
  EXPECT_THAT(calls_for({131072}), testing::Pair(1262, 2544));
  for (const Lengths& lengths : {Lengths(2, 4096), Lengths(16, 512), Lengths(256, 32)}) {
    const auto packed = calls_for(lengths);
    EXPECT_LE(packed.first, one.first) << lengths.size();
    EXPECT_LE(packed.second, one.second) << lengths.size();
  }
}

}  // namespace
}  // namespace longhaul::nn
