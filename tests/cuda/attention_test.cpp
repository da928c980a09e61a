#include <ATen/TensorOperators.h>
#include <ATen/ops/_flash_attention_forward.h>
#include <ATen/ops/tensor.h>

#include <algorithm>

#include "longhaul/kernels/reference.hpp"

#include "cuda/backend.hpp"
#include "cuda/stand_ins.hpp"

namespace longhaul::kernels {
namespace {

class FlashAttention : public test::OnEachBackend {
 protected:
  Segments spans(const std::vector<int32_t>& lengths) const {
    Segments result{{0}, {}, std::ranges::max(lengths)};
    for (const int32_t length : lengths) result.offsets.push_back(result.offsets.back() + length);
    result.device_offsets = at::tensor(result.offsets).to(place);
    return result;
  }

  Qkv inputs(const AttentionMask& mask, int64_t head_size = 16, at::ScalarType type = at::kBFloat16) const {
    const auto heads = [&](const Segments& side, int64_t count) {
      return normal({side.offsets.back(), count, head_size}, type);
    };
    return {heads(mask.queries, 4), heads(mask.keys, 2), heads(mask.keys, 2)};
  }

  // Returns how many calls went to the stand-ins. Flash attention rounds its probabilities to bfloat16 too.
  int64_t expect_as_reference(const Qkv& qkv, const AttentionMask& mask) const {
    const int64_t calls_before = test::stand_in_calls();
    const Attended got = kernels->attention(qkv, mask), wanted = ReferenceKernels().attention(qkv, mask);
    EXPECT_TRUE(test::close(got.out, wanted.out, 0.03));
    EXPECT_TRUE(test::close(got.lse, wanted.lse, 1e-4));

    // As in a ring: the result covers further keys, and is a slice of a longer one.
    const Attended merged{wanted.out, (wanted.lse + 0.5).repeat({1, 2}).narrow(1, 0, qkv.q.size(0))};
    const Tensor grad_out = test::misaligned(normal(qkv.q.sizes(), qkv.q.scalar_type()));
    const Qkv grads = kernels->attention_backward(grad_out, qkv, merged, mask);
    const Qkv wanted_grads = ReferenceKernels().attention_backward(grad_out, qkv, merged, mask);
    for (const auto part : {&Qkv::q, &Qkv::k, &Qkv::v}) {
      EXPECT_TRUE(test::close(grads.*part, wanted_grads.*part, 0.06));
      EXPECT_TRUE((grads.*part).is_contiguous());
    }
    return test::stand_in_calls() - calls_before;
  }

  int64_t on_host(int64_t calls) const { return place.is_cpu() ? calls : 0; }
};

TEST_P(FlashAttention, CountsAWindowFromTheQuerysOwnKey) {
  for (const int64_t window : std::vector<int64_t>{0, 1, 2, 11, 12, 13, (int64_t{1} << 32) + 2}) {
    SCOPED_TRACE(window);
    const AttentionMask mask{spans({9, 1, 4}), spans({12, 3, 4}), true, window};
    EXPECT_EQ(expect_as_reference(inputs(mask), mask), on_host(2));
  }
}

TEST_P(FlashAttention, TakesOneQueryASpanWithGroupedHeads) {
  for (const bool causal : {false, true}) {
    const AttentionMask mask{spans({1, 1, 1}), spans({5, 1, 2}), causal};
    EXPECT_EQ(expect_as_reference(inputs(mask), mask), on_host(2));
  }
}

TEST_P(FlashAttention, SplitsManySpansAmongSeveralCalls) {
  std::vector<int32_t> queries(1030, 2), keys(1030, 3);
  queries.back() = keys.back() = 7;
  const AttentionMask mask{spans(queries), spans(keys)};
  EXPECT_EQ(expect_as_reference(inputs(mask, 8), mask), on_host(4));
}

TEST_P(FlashAttention, CopiesMisalignedInputs) {
  const AttentionMask mask{spans({6}), spans({6})};
  Qkv qkv = inputs(mask);
  qkv.q = test::misaligned(qkv.q);
  qkv.k = normal({6, 33}, at::kBFloat16).narrow(1, 0, 32).unflatten(1, {2, 16});
  EXPECT_EQ(expect_as_reference(qkv, mask), on_host(2));
}

TEST_P(FlashAttention, FallsBackForWhatItRefuses) {
  const AttentionMask mask{spans({6, 3}), spans({6, 3})};
  EXPECT_EQ(expect_as_reference(inputs(mask, 256), mask), on_host(2));
  EXPECT_EQ(expect_as_reference(inputs(mask, 264), mask), 0);
  EXPECT_EQ(expect_as_reference(inputs(mask, 20), mask), 0);
  EXPECT_EQ(expect_as_reference(inputs(mask, 16, at::kFloat), mask), 0);
}

TEST_P(FlashAttention, TakesNoTokens) {
  const Segments none{{0}, at::tensor({0}).to(place), 0};
  EXPECT_EQ(expect_as_reference(inputs({none, none}), {none, none}), 0);
}

// On a GPU, this holds the stand-in's conventions to the real operator's.
TEST_P(FlashAttention, OperatorAlignsBottomRightAndGivesInfinityWithoutKeys) {
  const AttentionMask mask{spans({3}), spans({2})};
  const Qkv qkv = inputs(mask);
  const auto results = at::_flash_attention_forward(qkv.q, qkv.k, qkv.v, mask.queries.device_offsets,
                                                    mask.keys.device_offsets, 3, 2, 0, true, false);
  const Tensor &out = std::get<0>(results), &lse = std::get<1>(results);
  EXPECT_TRUE(lse.select(1, 0).isposinf().all().item<bool>());
  EXPECT_TRUE(out[1].equal(qkv.v[0].repeat_interleave(2, 0)));
}

ON_EACH_BACKEND(FlashAttention);

}  // namespace
}  // namespace longhaul::kernels
