#include "longhaul/base/delta_tiling.hpp"
#include "longhaul/kernels/delta_net.hpp"
#include "longhaul/kernels/reference.hpp"

#include "kernels/compared.hpp"

namespace longhaul::kernels {
namespace {

// The first two spans continue earlier tokens. Lengths lie about the chunk's and the convolution's.
class DeltaInputs : public Draws {
 public:
  DeltaInputs(const DeltaHeads& given, int64_t taps, at::Device place, at::ScalarType type)
      : Draws(place, type),
        heads(given),
        spans({3 * kDeltaChunk + 5, 2, 1, kDeltaChunk, 7}, [&](const Tensor& host) { return host.to(place); }),
        taps_(taps) {}

  Tensor columns(int64_t count) { return normal({spans.tokens(), count + 3}).narrow(1, 1, count); }
  Tensor outputs() { return normal({spans.tokens(), heads.value_channels()}); }
  Tensor states(int64_t width) { return wide_normal({kContinued, heads.value_heads, heads.key_size, width}); }

  Convolution convolution() {
    return {.taps = wide_normal({taps_, heads.channels()}),
            .history = normal({kContinued, taps_ - 1, heads.channels()})};
  }

  // Most tokens keep nearly all of the state, and a few almost nothing.
  DeltaTokens tokens() {
    const Tensor qkv = normal({spans.tokens(), heads.channels()});
    const Tensor vectors = qkv.narrow(1, 0, 2 * heads.key_channels()).unflatten(1, {-1, heads.key_size});
    vectors.div_(vectors.square().sum(2, true).add_(kUnitLengthEpsilon).sqrt_());
    const Tensor gates = wide_normal({spans.tokens(), heads.value_heads, kDeltaGates});
    gates.select(2, kLogDecay).mul_(3).sub_(6).exp_().neg_();
    gates.select(2, kBeta).sigmoid_();
    return {qkv, gates};
  }

  DeltaHeads heads;
  DeltaSpans spans;

 private:
  static constexpr int64_t kContinued = 2;

  int64_t taps_;
};

Outputs convolutions(const Kernels& kernels, DeltaInputs& in) {
  const Tensor qkv = in.columns(in.heads.channels());
  const Convolution convolution = in.convolution();
  const Tensor result = kernels.convolve(qkv, convolution, in.heads, in.spans);
  const Tensor sums = in.wide_normal(convolution.taps.sizes());
  kernels.convolve_backward(in.normal(qkv.sizes()), qkv, convolution, in.heads, in.spans, sums);
  Outputs outputs{result, qkv, sums};
  if (convolution.history.numel() > 0) outputs.push_back(convolution.history);
  return outputs;
}

Outputs delta_rules(const Kernels& kernels, DeltaInputs& in) {
  const DeltaHeads& heads = in.heads;
  const DeltaTokens tokens = in.tokens();
  const Tensor starts = in.states(heads.value_size), ends = starts.clone(), grad = in.outputs();
  const Tensor wider = in.states(heads.value_size + heads.key_size), sums = in.states(heads.value_size);
  const Tensor out = kernels.delta_rule(tokens, heads, in.spans, ends);
  kernels.advance_states(tokens, heads, in.spans, wider);
  const Tensor grad_starts = kernels.state_gradients(grad, tokens, heads, in.spans);
  kernels.delta_rule_backward(grad, tokens, heads, in.spans, starts, in.states(heads.value_size));
  kernels.add_products(sums.flatten(0, 1), in.states(heads.key_size).flatten(0, 1).mT(), starts.flatten(0, 1));
  return {out, ends, wider, grad_starts, tokens.qkv, tokens.gates.permute({2, 1, 0}), sums};
}

Outputs gated_norms(const Kernels& kernels, DeltaInputs& in) {
  constexpr NormOptions kOptions{.epsilon = 1e-2};
  const Tensor values = in.outputs(), grad = in.outputs(), gate = in.columns(in.heads.value_channels());
  const Tensor weight = in.normal({in.heads.value_size}), sums = in.wide_normal(weight.sizes());
  const Tensor result = kernels.gated_norm(values, gate, weight, kOptions);
  kernels.gated_norm_backward(grad, values, gate, weight, kOptions, sums);
  return {result, grad, gate, sums};
}

}  // namespace

std::vector<Comparison> compare_delta_net(const Kernels& kernels, at::Device place, at::ScalarType type,
                                          const DeltaHeads& heads, int64_t taps) {
  const auto compare = [&](const char* name, Outputs (*run)(const Kernels&, DeltaInputs&)) {
    DeltaInputs ours(heads, taps, place, type), theirs(heads, taps, at::kCPU, type);
    return compare_outputs(name, type, run(kernels, ours), run(ReferenceKernels(), theirs));
  };
  return {compare("DeltaNet's convolution", convolutions), compare("delta rule", delta_rules),
          compare("gated RMSNorm", gated_norms)};
}

}  // namespace longhaul::kernels
