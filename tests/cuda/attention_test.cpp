#include <ATen/TensorOperators.h>
#include <ATen/ops/_flash_attention_forward.h>
#include <ATen/ops/tensor.h>

#include <set>

#include "longhaul/kernels/compare.hpp"
#include "longhaul/kernels/reference.hpp"

#include "cuda/backend.hpp"
#include "cuda/emulated.hpp"
#include "cuda/stand_ins.hpp"
#include "kernels/cuda/attention_calls.hpp"

namespace longhaul::kernels {
namespace {

// Each element against its own size, its token's and the average. Rounding the weights to bfloat16 gives errors in
// proportion to the token's values, and a long document's first tokens have values far above the average.
testing::AssertionResult close_by_token(const Tensor& got, const Tensor& wanted, double tolerance) {
  if (got.sizes() != wanted.sizes() || got.dtype() != wanted.dtype() || got.numel() == 0) {
    return test::close(got, wanted, tolerance);
  }
  const Tensor sizes = wanted.to(at::kDouble).abs(), scale = sizes.mean({1, 2}, true) + sizes.mean() + 1e-30;
  return test::close(got / scale, wanted / scale, tolerance);
}

class FlashAttention : public test::OnEachBackend {
 protected:
  Segments spans(const std::vector<int32_t>& lengths) const {
    Segments result{.offsets = {0}};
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
    EXPECT_TRUE(close_by_token(got.out, wanted.out, 0.03));
    EXPECT_TRUE(test::close(got.lse, wanted.lse, 1e-4));

    // As in a ring: the result covers further keys, and is a slice of a longer one. With its own output, a query that
    // sees one key would have only rounding for a gradient.
    const Attended merged{wanted.out * 0.75, (wanted.lse + 0.5).repeat({1, 2}).narrow(1, 0, qkv.q.size(0))};
    const Tensor grad_out = test::misaligned(normal(qkv.q.sizes(), qkv.q.scalar_type()));
    const Qkv grads = kernels->attention_backward(grad_out, qkv, merged, mask);
    const Qkv wanted_grads = ReferenceKernels().attention_backward(grad_out, qkv, merged, mask);
    for (const auto part : {&Qkv::q, &Qkv::k, &Qkv::v}) {
      EXPECT_TRUE(close_by_token(grads.*part, wanted_grads.*part, 0.06));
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
  std::vector<int32_t> queries(134, 2), keys(134, 3);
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
  EXPECT_EQ(expect_as_reference(inputs(mask, 20), mask), 0);
  EXPECT_EQ(expect_as_reference(inputs(mask, 16, at::kFloat), mask), 0);
}

TEST_P(FlashAttention, TakesNoTokens) {
  const Segments none{.offsets = {0}, .device_offsets = at::tensor({0}).to(place)};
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

class ProductAttention : public FlashAttention {
 protected:
  // A unit is a twentieth of a tile's side.
  AttentionMask mask_of(std::vector<int32_t> queries, std::vector<int32_t> keys, bool causal = true,
                        int64_t window = 0) const {
    const int32_t unit = place.is_cpu() ? test::kEmulatedScoreTileSide / 20 : 205;
    for (int32_t& length : queries) length *= unit;
    for (int32_t& length : keys) length *= unit;
    return {spans(queries), spans(keys), causal, window * unit};
  }

  std::vector<AttentionMask> masks() const {
    return {mask_of({45}, {45}),
            mask_of({1, 3, 2, 22, 1, 4}, {1, 3, 2, 22, 1, 4}),
            mask_of({33, 9}, {33, 9}, true, 3),
            mask_of({12, 2}, {47, 30}, true, 25),
            mask_of({1}, {41}),
            mask_of({3, 14, 1}, {27, 2, 21}, false)};
  }
};

TEST_P(ProductAttention, TakesHeadsOf512InBfloat16) {
  for (const AttentionMask& mask : masks()) {
    SCOPED_TRACE(c10::str("queries ", mask.queries.offsets, ", keys ", mask.keys.offsets));
    EXPECT_GE(expect_as_reference(inputs(mask, 512), mask), on_host(7));
  }
}

TEST_P(ProductAttention, PassesTheLongComparisonWithAnyGroups) {
  for (const at::ScalarType type : {at::kFloat, at::kBFloat16}) {
    for (const int64_t heads : {1, 3}) {
      const Comparison result = compare_long_attention(*kernels, place, type,
                                                       {.tokens = 23, .heads = heads, .kv_heads = 1, .head_size = 264});
      EXPECT_LE(result.error, result.tolerance) << type << ", " << heads;
    }
  }
}

TEST_P(ProductAttention, EqualsFloat64InFloat32AndRepeatsItsBits) {
  for (const AttentionMask& mask : masks()) {
    const Qkv qkv = inputs(mask, 259, at::kFloat);
    const Qkv exact{qkv.q.to(at::kDouble), qkv.k.to(at::kDouble), qkv.v.to(at::kDouble)};
    const Tensor grad = normal(qkv.q.sizes(), at::kFloat);
    const Attended got = kernels->attention(qkv, mask), wanted = ReferenceKernels().attention(exact, mask);
    EXPECT_TRUE(close_by_token(got.out.to(at::kDouble), wanted.out, 5e-5));
    EXPECT_TRUE(got.out.equal(kernels->attention(qkv, mask).out));
    const Qkv grads = kernels->attention_backward(grad, qkv, got, mask);
    const Qkv wanted_grads = ReferenceKernels().attention_backward(grad.to(at::kDouble), exact, wanted, mask);
    for (const auto part : {&Qkv::q, &Qkv::k, &Qkv::v}) {
      EXPECT_TRUE(close_by_token((grads.*part).to(at::kDouble), wanted_grads.*part, 1e-4));
    }
  }
}

ON_EACH_BACKEND(ProductAttention);

using ProductWork = ProductAttention;

// Two products a tile, for each of two key heads, with ten queries a band.
TEST_P(ProductWork, GrowsWithTheKeysThatAreSeenAndNotWithTheDocuments) {
  const auto tiles = [&](const AttentionMask& mask) {
    const int64_t before = test::stand_in_calls();
    kernels->attention(inputs(mask, 264), mask);
    return (test::stand_in_calls() - before) / 4;
  };
  const std::vector<int32_t> many(40, 2);
  EXPECT_EQ(tiles(mask_of({80}, {80})), 1 + 1 + 2 + 2 + 3 + 3 + 4 + 4);
  EXPECT_EQ(tiles(mask_of({80}, {80}, true, 11)), 8);
  EXPECT_EQ(tiles(mask_of(many, many)), 8);
}

INSTANTIATE_TEST_SUITE_P(On, ProductWork, testing::Values("host"), [](const auto& named) { return named.param; });

// Lengths are in units, of which cuDNN takes 16 or more. On the host a unit is one token.
class CudnnAttention : public FlashAttention {
 protected:
  void SetUp() override {
    FlashAttention::SetUp();
    if (IsSkipped()) return;
    unit = place.is_cpu() ? 1 : 256;
    start();
  }

  // Returns what the start-up check says.
  std::string start(test::CudnnFault fault = test::CudnnFault::none, const ComparedSizes& sizes = {.tokens = 3}) {
    if (place.is_cpu()) kernels = (own = test::emulated_hopper_kernels(16)).get();
    cudnn = {fault};
    testing::internal::CaptureStderr();
    const std::optional<Comparison> result = shortcuts_of(*kernels)->check_shortcuts(at::kBFloat16, sizes);
    if (result) {
      EXPECT_EQ(result->passed(), fault == test::CudnnFault::none) << result->error;
    }
    return testing::internal::GetCapturedStderr();
  }

  Segments units(std::vector<int32_t> lengths) const {
    for (int32_t& length : lengths) length *= unit;
    return spans(lengths);
  }

  // Counts the calls of each direction.
  void expect_calls(const Qkv& qkv, const AttentionMask& mask, int64_t to_cudnn, int64_t to_flash) {
    SCOPED_TRACE(c10::str("queries ", mask.queries.offsets, ", keys ", mask.keys.offsets, ", causal ", mask.causal));
    const int64_t before = cudnn.calls;
    EXPECT_EQ(expect_as_reference(qkv, mask), on_host(2 * to_flash));
    EXPECT_EQ(cudnn.calls - before, on_host(2 * to_cudnn));
  }
  void expect_calls(const AttentionMask& mask, int64_t to_cudnn, int64_t to_flash) {
    expect_calls(inputs(mask), mask, to_cudnn, to_flash);
  }

  int32_t unit = 1;
  test::CudnnStandIn& cudnn = test::cudnn_stand_in();
  std::unique_ptr<Kernels> own;
};

TEST_P(CudnnAttention, LeavesTheLastTokensAndShortDocumentsToFlash) {
  const auto causal = [&](const std::vector<int32_t>& lengths) {
    return AttentionMask{units(lengths), units(lengths)};
  };
  expect_calls(causal({15}), 0, 1);
  expect_calls(causal({16}), 1, 0);
  expect_calls(causal({32, 1}), 1, 1);  // a last document of padding
  expect_calls(causal({35}), 1, 1);
  expect_calls(causal({33, 2}), 1, 1);
  expect_calls(causal({3, 2, 19, 17, 20, 4, 35}), 4, 5);
}

TEST_P(CudnnAttention, MergesTheLastKeysOfAnUnmaskedBlock) {
  expect_calls({units({16}), units({32}), false}, 1, 0);
  expect_calls({units({16}), units({35}), false}, 1, 1);
  expect_calls({units({35}), units({16}), false}, 1, 1);
  expect_calls({units({35, 1}), units({35, 1}), false}, 1, 2);
  expect_calls({units({2, 17, 20, 20}), units({20, 19, 21, 3}), false}, 2, 5);
}

TEST_P(CudnnAttention, TakesNoWindowAndNoCausalRectangle) {
  expect_calls({units({20}), units({20}), true, 20 * unit - 1}, 0, 1);
  expect_calls({units({21, 23}), units({21, 23}), true, 21 * unit}, 1, 1);
  expect_calls({units({20}), units({24})}, 0, 1);
}

TEST_P(CudnnAttention, TakesFusedMisalignedAndSingleHeads) {
  const AttentionMask mask{units({19}), units({19})};
  start({}, {.heads = 1, .kv_heads = 1});
  shortcuts_of(*kernels)->check_shortcuts(at::kBFloat16, {});
  const Tensor fused = normal({19 * unit, 8, 16}, at::kBFloat16);
  const Qkv views{fused.narrow(1, 0, 4), fused.narrow(1, 4, 2), fused.narrow(1, 6, 2)};
  expect_calls(views, mask, 1, 1);
  expect_calls({test::misaligned(views.q), views.k, test::misaligned(views.v)}, mask, 1, 1);
  expect_calls({fused.narrow(1, 0, 1), fused.narrow(1, 1, 1), fused.narrow(1, 2, 1)}, mask, 1, 1);
}

TEST_P(CudnnAttention, RecomputesTheSameBits) {
  const AttentionMask mask{units({37, 2}), units({37, 2})};
  const Qkv qkv = inputs(mask);
  const Attended first = kernels->attention(qkv, mask), again = kernels->attention(qkv, mask);
  EXPECT_TRUE(first.out.equal(again.out) && first.lse.equal(again.lse));
  EXPECT_TRUE(first.out.is_contiguous() && first.lse.is_contiguous());
}

ON_EACH_BACKEND(CudnnAttention);

using CudnnCheck = CudnnAttention;

TEST_P(CudnnCheck, AdmitsOnlyWhatItHasCompared) {
  const AttentionMask mask{units({16}), units({16})};
  EXPECT_EQ(start(), "attention: cuDNN 9.20.1, 4:2 heads of size 16, from 16 tokens\n");
  const Qkv qkv = inputs(mask);
  expect_calls({qkv.q, qkv.q, qkv.q}, mask, 0, 1);
  expect_calls(inputs(mask, 32), mask, 0, 1);
  EXPECT_EQ(start({}, {.tokens = 3, .head_size = 136}), "");
  EXPECT_EQ(start({}, {.tokens = 3, .longest_row = 15}), "");
  EXPECT_EQ(cudnn.calls, 0);
  expect_calls(mask, 0, 1);
}

TEST_P(CudnnCheck, GivesUpOnAWrongResultOrAnError) {
  using enum test::CudnnFault;
  for (const test::CudnnFault fault :
       {no_forward_plan, no_backward_plan, wrong_log_sum_exp, wrong_gradient, nan_at_negative_scores}) {
    EXPECT_THAT(start(fault),
                testing::MatchesRegex("warning: the attention of cuDNN 9.20.1 failed, so flash [^\n]*\n"));
    expect_calls({units({35}), units({35})}, 0, 1);
  }
}

TEST_P(CudnnCheck, FinishesWithFlashAndSaysSoOnceWhenALaterPlanFails) {
  for (const test::CudnnFault fault : {test::CudnnFault::no_forward_plan, test::CudnnFault::no_backward_plan}) {
    for (const bool causal : {false, true}) {
      start();
      cudnn = {fault};
      const AttentionMask mask{units({3, 35, 21}), units({3, 35, 21}), causal};
      testing::internal::CaptureStderr();
      expect_as_reference(inputs(mask), mask);
      expect_calls(mask, 0, 1);
      EXPECT_THAT(testing::internal::GetCapturedStderr(), testing::MatchesRegex("warning: [^\n]*No execution[^\n]*\n"));
      EXPECT_EQ(cudnn.calls, fault == test::CudnnFault::no_forward_plan ? 1 : 3);  // a second try would crash LibTorch
    }
  }
}

TEST_P(CudnnCheck, PassesASoundOneAtTheHeadsOfRealModels) {
  for (const int64_t head_size : {64, 128}) {
    EXPECT_THAT(start({}, {.heads = 6, .kv_heads = 1, .head_size = head_size}), testing::StartsWith("attention: "));
  }
}

TEST_P(CudnnCheck, ResultsAreTheSameWhereCallsEndEarly) {
  constexpr int64_t kQueriesACall = 18, kPaddedValues = int64_t{4} * 32;
  kernels = (own = test::emulated_hopper_kernels(16, kQueriesACall * kPaddedValues)).get();
  expect_calls({units({7, 7, 7, 40, 2}), units({7, 9, 7, 45, 2}), true, 11}, 0, 7);
  for (const int64_t to_cudnn : {0, 1}) {
    expect_calls({units({3, 55, 2}), units({3, 55, 2})}, to_cudnn, 6 - to_cudnn);
    expect_calls({units({3, 54, 2}), units({4, 21, 2}), false}, to_cudnn, 5);
    shortcuts_of(*kernels)->check_shortcuts(at::kBFloat16, {});
  }
}

TEST_P(CudnnCheck, PassesOnALackOfMemory) {
  const AttentionMask mask{units({16}), units({16})};
  cudnn.fault = test::CudnnFault::out_of_memory;
  EXPECT_THROW(kernels->attention(inputs(mask), mask), c10::OutOfMemoryError);
}

INSTANTIATE_TEST_SUITE_P(On, CudnnCheck, testing::Values("host"), [](const auto& named) { return named.param; });

TEST(AttentionCalls, EndBeforeThirtyTwoBitsOverflow) {
  constexpr int64_t kHeads = 64, kPaddedSize = 96;  // heads of size 80
  const Segments row{{0, 200'000, 349'000, 350'000, 1'500'000, 1'500'001}};
  for (const nvidia::CudnnLengths cudnn : {nvidia::CudnnLengths{}, {.shortest = 4096, .longest = INT32_MAX}}) {
    int64_t done = 0;
    for (const nvidia::AttentionCall& call : nvidia::plan_calls({row, row}, cudnn, nvidia::most_queries(kHeads, 80))) {
      EXPECT_LE(call.queries.count * kHeads * kPaddedSize, INT32_MAX);
      EXPECT_EQ(call.queries.begin, done);
      done += call.queries.count;
    }
    EXPECT_EQ(done, row.offsets.back());
  }
}

TEST(AttentionCalls, CountThePaddingBetweenManyShortSpansAndALongOne) {
  constexpr int64_t kValuesPerToken = int64_t{64} * 128;
  Segments row;
  for (int32_t offset = 0; offset <= 2000; offset += 2) row.offsets.push_back(offset);
  row.offsets.push_back(260'000);
  for (const nvidia::AttentionCall& call : nvidia::plan_calls({row, row}, {}, nvidia::most_queries(64, 128))) {
    const int64_t last = call.end_span - 1, length = row.offsets[last + 1] - row.offsets[last];
    EXPECT_LE((length + 128 * (last - call.first_span)) * kValuesPerToken, INT32_MAX);
  }
}

TEST(AttentionCalls, NeedLittleMemoryForThePaddingBetweenShortSpans) {
  constexpr int64_t kPaddingBytes = int64_t{128} * 32 * 128 * 4;  // of one span: tokens, heads, their size, float32
  Segments row;
  for (int32_t offset = 0; offset <= 1 << 17; offset += 64) row.offsets.push_back(offset);
  int64_t done = 0;
  for (const nvidia::AttentionCall& call : nvidia::plan_calls({row, row}, {}, nvidia::most_queries(32, 128))) {
    EXPECT_LE((call.end_span - call.first_span) * kPaddingBytes, int64_t{256} << 20);
    done += call.queries.count;
  }
  EXPECT_EQ(done, row.offsets.back());
}

TEST(AttentionCalls, GiveCudnnFewLengthsOfWholeBlocksAndMostOfTheWork) {
  const auto share = [](int32_t tokens, int64_t longest) {
    const Segments row{{0, tokens}};
    return nvidia::plan_calls({row, row}, {4096, longest}, INT32_MAX).front().queries.count;
  };
  std::set<int64_t> lengths;
  for (int32_t tokens = 4096; tokens < 1 << 18; tokens += 61) {
    const int64_t length = share(tokens, INT32_MAX);
    ASSERT_TRUE(length % 128 == 0 && length <= tokens && 9 * length > 8 * int64_t{tokens}) << tokens;
    lengths.insert(length);
  }
  EXPECT_EQ(lengths.size(), 48);
  EXPECT_EQ(share(1 << 20, INT32_MAX / 6144), 327680);
}

}  // namespace
}  // namespace longhaul::kernels
