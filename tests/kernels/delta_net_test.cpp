#include "longhaul/kernels/delta_net.hpp"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/randn.h>
#include <gmock/gmock.h>

#include <cmath>

#include "longhaul/base/delta_tiling.hpp"
#include "longhaul/kernels/compare.hpp"
#include "longhaul/kernels/cpu_device.hpp"

#include "kernels/all_routines.hpp"
#include "kernels/cpu/kernels.hpp"
#include "support/delta_rule.hpp"

namespace longhaul::kernels {
namespace {

using Tensors = std::vector<Tensor>;

Tensor wide_normal(at::IntArrayRef shape, uint64_t seed) {
  return at::randn(shape, at::detail::createCPUGenerator(seed)).to(at::kDouble);
}

double relative_error(const Tensor& got, const Tensor& exact) {
  return ((got - exact).norm() / exact.norm()).item<double>();
}

// In float64. Every span continues a state, and has a gradient for its last one.
struct Case {
  Case(const DeltaHeads& given, const std::vector<int32_t>& lengths)
      : heads(given),
        spans(lengths, CpuDevice(1)),
        qkv(wide_normal({spans.tokens(), heads.channels()}, 1)),
        gates(wide_normal({spans.tokens(), heads.value_heads, kDeltaGates}, 2)),
        grad(wide_normal({spans.tokens(), heads.value_channels()}, 3)),
        starts(wide_normal({spans.count(), heads.value_heads, heads.key_size, heads.value_size}, 4)),
        grad_ends(wide_normal(starts.sizes(), 5)) {
    norm_keys();
    log_decay().sub_(4).exp_().neg_();
    gates.select(2, kBeta).sigmoid_();
  }

  Tensor log_decay() const { return gates.select(2, kLogDecay); }
  Tensor vectors() const { return qkv.narrow(1, 0, 2 * heads.key_channels()).unflatten(1, {-1, heads.key_size}); }
  void norm_keys() const { vectors().div_(vectors().square().sum(2, true).sqrt()); }

  // The output, the last states, and the gradients of qkv, the two gates and the first states.
  Tensors run(const Kernels& kernels, at::ScalarType type) const {
    const auto wide_copy = [&](const Tensor& tensor) { return tensor.to(wide(type), false, true); };
    const DeltaTokens tokens{qkv.to(type, false, true), wide_copy(gates)};
    const Tensor ends = wide_copy(starts), out = kernels.delta_rule(tokens, heads, spans, ends);
    const Tensor maps = wide_copy(
        at::cat({starts, starts.new_zeros({spans.count(), heads.value_heads, heads.key_size, heads.key_size})}, 3));
    const Tensor transitions = maps.slice(3, heads.value_size);
    transitions.diagonal(0, 2, 3).fill_(1);
    kernels.advance_states(tokens, heads, spans, maps);
    const Tensor grad_starts = kernels.state_gradients(grad.to(type), tokens, heads, spans);
    kernels.add_products(grad_starts.flatten(0, 1), transitions.mT().flatten(0, 1), wide_copy(grad_ends).flatten(0, 1));
    kernels.delta_rule_backward(grad.to(type), tokens, heads, spans, wide_copy(starts), wide_copy(grad_ends));
    return {out, ends, tokens.qkv, tokens.gates.select(2, kLogDecay), tokens.gates.select(2, kBeta), grad_starts};
  }

  Tensors by_autograd() const {
    const Tensors leaves{qkv.clone().requires_grad_(), gates.clone().requires_grad_(), starts.clone().requires_grad_()};
    Tensors outs, ends;
    for (int64_t span = 0; span < spans.count(); ++span) {
      const auto own = [&](const Tensor& all) { return all.slice(0, spans.offsets[span], spans.offsets[span + 1]); };
      const Tensors parts =
          own(leaves[0]).split_with_sizes({heads.key_channels(), heads.key_channels(), heads.value_channels()}, 1);
      const auto repeated = [&](const Tensor& part) {
        return part.unflatten(1, {-1, heads.key_size}).repeat_interleave(heads.group(), 1);
      };
      outs.push_back(test::token_by_token(
          repeated(parts[0]), repeated(parts[1]), parts[2].unflatten(1, {-1, heads.value_size}),
          own(leaves[1]).select(2, kLogDecay), own(leaves[1]).select(2, kBeta), ends.emplace_back(leaves[2][span])));
    }
    const Tensor out = at::cat(outs).flatten(1), last = at::stack(ends);
    ((out * grad).sum() + (last * grad_ends).sum()).backward();
    return {out,
            last,
            leaves[0].grad(),
            leaves[1].grad().select(2, kLogDecay),
            leaves[1].grad().select(2, kBeta),
            leaves[2].grad()};
  }

  DeltaHeads heads;
  DeltaSpans spans;
  Tensor qkv, gates, grad, starts, grad_ends;
};

void expect_near(const Tensors& got, const Tensors& exact, double tolerance) {
  for (size_t index = 0; index < exact.size(); ++index) {
    EXPECT_LE(relative_error(got[index], exact[index]), tolerance) << "result " << index;
  }
}

constexpr DeltaHeads kOddHeads{.key_heads = 2, .value_heads = 6, .key_size = 5, .value_size = 19};
constexpr DeltaHeads kOneHead{.key_heads = 1, .value_heads = 1, .key_size = 16, .value_size = 16};

TEST(DeltaRule, TheChunkedFormEqualsAutogradOfTheRecurrence) {
  const Case each(kOddHeads, {1, 450, 64, 2, 65, 128, 300});
  expect_near(each.run(ReferenceKernels(), at::kDouble), each.by_autograd(), 1e-12);
}

TEST(DeltaRule, RoundsOfSomeHeadsEqualOneOfAll) {
  const Case each({.key_heads = 3, .value_heads = 6, .key_size = 8, .value_size = 8}, {11000, 3});
  ASSERT_EQ(key_heads_at_once(each.spans.tokens(), 3, 6), 2);
  expect_near(each.run(ReferenceKernels(), at::kFloat), each.run(CpuKernels(), at::kFloat), 2e-6);
}

TEST(DeltaRule, ShortSpansGoInBatchesThatBoundTheirPadding) {
  std::vector<int32_t> lengths(70, 2);
  lengths[40] = 130;
  const Case each(kOddHeads, lengths);
  EXPECT_THAT(each.spans.batches,
              testing::AllOf(testing::SizeIs(3), testing::Each(testing::Field(&ChunkBatch::chunks, testing::Le(32)))));
  expect_near(each.run(ReferenceKernels(), at::kDouble), each.by_autograd(), 1e-12);
}

TEST(DeltaRule, EachInstructionSetEqualsTheReference) {
  for (const Case& each : {Case(kOddHeads, {1, 450, 64, 2, 65, 31}), Case(kOneHead, {4097, 2048}),
                           Case({.key_heads = 1, .value_heads = 2, .key_size = 128, .value_size = 128}, {150}),
                           Case({.key_heads = 3, .value_heads = 3, .key_size = 41, .value_size = 1}, {100, 9})}) {
    const Tensors exact = each.run(ReferenceKernels(), at::kDouble);
    for (const simd::Routines* routines : all_routines()) {
      SCOPED_TRACE(testing::Message() << routines->name << ", keys of " << each.heads.key_size);
      expect_near(each.run(CpuKernels(*routines), at::kFloat), exact, 2e-6);
    }
  }
}

// The gradient of a rate is that of the log decay times the log decay, which magnifies any rounding left in it.
TEST(DeltaRule, StrongDecayAndRepeatedKeysLoseNoDigits) {
  const Case each(kOneHead, {300});
  each.log_decay().slice(0, 3, 300, 37).fill_(-3e4);
  each.log_decay().slice(0, 200, 280).fill_(-5);
  each.vectors().slice(0, 80, 200).copy_(each.vectors()[0]);
  each.gates.select(2, kBeta).slice(0, 80, 140).fill_(1);
  const auto with_rates = [&](Tensors results) {
    results.back() = results[3] * each.log_decay();  // nothing is left of the first state's gradient to compare
    return results;
  };
  const Tensors exact = with_rates(each.by_autograd());
  expect_near(with_rates(each.run(ReferenceKernels(), at::kFloat)), exact, 1e-5);
  expect_near(with_rates(each.run(CpuKernels(), at::kFloat)), exact, 1e-5);
}

TEST(DeltaRule, Bfloat16DoesNotDriftOver32KTokens) {
  const Case each(kOneHead, {32768});
  each.log_decay().mul_(1e-3);
  each.gates.select(2, kBeta).mul_(0.01);  // the state remembers thousands of tokens
  const Tensors exact = each.run(ReferenceKernels(), at::kDouble);
  for (const Tensors& got : {each.run(ReferenceKernels(), at::kBFloat16), each.run(CpuKernels(), at::kBFloat16)}) {
    expect_near(got, exact, 1e-2);
    EXPECT_LE(relative_error(got[0].slice(0, -512), exact[0].slice(0, -512)), 5e-3);
  }
}

TEST(DeltaRule, NaNsStayInTheirSpan) {
  const Case clean(kOddHeads, {70, 200, 3, 130}), spoilt(kOddHeads, {70, 200, 3, 130});
  for (const Tensor& rows : {spoilt.qkv, spoilt.gates, spoilt.grad}) rows.slice(0, 70, 270).fill_(NAN);
  const auto check = [&](const Kernels& kernels) {
    const Tensors wanted = clean.run(kernels, at::kFloat), got = spoilt.run(kernels, at::kFloat);
    for (const size_t index : {0, 2, 3, 4}) {
      EXPECT_TRUE(got[index].slice(0, 0, 70).equal(wanted[index].slice(0, 0, 70))) << index;
      EXPECT_TRUE(got[index].slice(0, 270).equal(wanted[index].slice(0, 270))) << index;
    }
  };
  check(ReferenceKernels());
  check(CpuKernels());
}

TEST(DeltaNetKernels, TheCpusEqualTheReference) {
  const CpuDevice device(2);
  for (const at::ScalarType type : {at::kFloat, at::kBFloat16}) {
    for (const int64_t taps : {1, 4, 9}) {
      for (const Comparison& comparison : compare_delta_net(device.kernels(), at::kCPU, type, kOddHeads, taps)) {
        EXPECT_LE(comparison.error, comparison.tolerance) << comparison.kernel << ", " << type << ", " << taps;
      }
    }
  }
}

TEST(DeltaNetKernels, TheComparisonNoticesALostState) {
  struct Forgetful : ReferenceKernels {
    Tensor delta_rule(const DeltaTokens& tokens, const DeltaHeads& heads, const DeltaSpans& spans,
                      const Tensor& states) const override {
      return ReferenceKernels::delta_rule(tokens, heads, spans, states.zero_());
    }
  };
  for (const Comparison& comparison : compare_delta_net(Forgetful(), at::kCPU, at::kBFloat16, kOddHeads, 4)) {
    EXPECT_EQ(comparison.passed(), comparison.kernel != "delta rule") << comparison.kernel;
  }
}

}  // namespace
}  // namespace longhaul::kernels
