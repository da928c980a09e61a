#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/randint.h>
#include <ATen/ops/tensor.h>

#include <cmath>
#include <functional>
#include <limits>

#include "longhaul/kernels/compare.hpp"
#include "longhaul/kernels/delta_net.hpp"
#include "longhaul/kernels/reference.hpp"

#include "cuda/backend.hpp"
#include "cuda/emulated.hpp"
#include "cuda/host/last_blocks.hpp"
#include "cuda/stand_ins.hpp"

namespace longhaul::kernels {
namespace {

using test::close;
using Tensors = std::vector<Tensor>;

constexpr float kInfinity = std::numeric_limits<float>::infinity();

// One call. The kernel may write to its operands, so they count among the results.
struct Case {
  std::string name;
  Tensors operands;
  std::function<Tensors(const Kernels&, const Tensors&)> call;

  // On fresh copies, of which the one at `shifted` is misaligned.
  Tensors run(const Kernels& kernels, size_t shifted = SIZE_MAX) const {
    Tensors all;
    for (const Tensor& operand : operands)
      all.push_back(all.size() == shifted ? test::misaligned(operand) : operand.clone());
    for (const Tensor& result : call(kernels, all)) all.push_back(result);
    return all;
  }
};

// Both sides round once, from float32: bfloat16 results differ by at most one step.
void expect_close(const Tensors& got, const Tensors& wanted, const std::string& what) {
  for (size_t index = 0; index < wanted.size(); ++index) {
    const double tolerance = wanted[index].scalar_type() == at::kBFloat16 ? 1.0 / 128 : 1e-5;
    EXPECT_TRUE(close(got[index], wanted[index], tolerance)) << what << ", tensor " << index;
  }
}

class CudaKernelsTest : public test::OnEachBackend {
 protected:
  Tensor floats(at::IntArrayRef shape) const { return normal(shape, at::kFloat); }
  Tensor ids(int64_t count, int64_t low, int64_t high) const {
    return at::randint(low, high, {count}, at::kLong).to(place);
  }

  Case norm(at::ScalarType type, int64_t tokens, int64_t channels, double offset = 0) const {
    const auto rows = [&] { return normal({tokens, channels}, type); };
    return {c10::str("norm of ", channels),
            {rows(), rows(), rows(), normal({channels}, type), floats({channels})},
            [offset](const Kernels& k, const Tensors& in) -> Tensors {
              const NormOptions options{.epsilon = 1e-2, .weight_offset = offset};
              const Normed added = k.add_rms_norm(in[0], in[1], in[3], options);
              return {added.sum, added.normed, k.rms_norm_backward(in[2], in[1], in[0], in[3], options, in[4])};
            }};
  }

  Case rope(at::ScalarType type, int64_t tokens, int64_t size) const {
    const auto heads = [&](int64_t count) { return normal({tokens, count, size}, type); };
    return {c10::str("rope of ", size),
            {heads(7).flatten(1), floats({tokens, size / 2}), floats({tokens, size / 2}), normal({size}, type),
             normal({size}, type), heads(3), heads(2), heads(2), heads(5).flatten(1), floats({size}), floats({size})},
            [](const Kernels& k, const Tensors& in) -> Tensors {
              const Rope plain{3, 2, in[1], in[2]}, normed{3, 2, in[1], in[2], in[3], in[4], {1e-2}};
              const Qkv grads{in[5], in[6], in[7]};
              const Tensor unnormed = in[0].clone();
              k.rope(in[0], normed);
              k.rope(unnormed, plain);
              return {unnormed, k.rope_backward(grads, normed, in[8], in[9], in[10]),
                      k.rope_backward(grads, normed, in[8], {}, {}), k.rope_backward(grads, normed, in[8], {}, in[10]),
                      k.rope_backward(grads, plain, {}, {}, {})};
            }};
  }

  // With every option at once.
  Case partial_rope(at::ScalarType type, int64_t tokens, int64_t size, int64_t frequencies) const {
    const auto heads = [&](int64_t count) { return normal({tokens, count, size}, type); };
    return {c10::str("rope of ", frequencies, " pairs in ", size),
            {heads(7).flatten(1), floats({tokens, frequencies}), floats({tokens, frequencies}), normal({size}, type),
             normal({size}, type), heads(3), heads(2), heads(2), heads(7).flatten(1), floats({size}), floats({size}),
             floats({tokens})},
            [unturned = size - 2 * frequencies](const Kernels& k, const Tensors& in) -> Tensors {
              const Rope options{.heads = 3,
                                 .kv_heads = 2,
                                 .cos = in[1],
                                 .sin = in[2],
                                 .q_norm = in[3],
                                 .k_norm = in[4],
                                 .norm = {.epsilon = 1e-2, .weight_offset = 1},
                                 .unturned = unturned,
                                 .query_scale = 1.5,
                                 .query_scales = in[11],
                                 .value_epsilon = 0.1};
              k.rope(in[0], options);
              return {k.rope_backward({in[5], in[6], in[7]}, options, in[8], in[9], in[10])};
            }};
  }

  Case glu(at::ScalarType type, int64_t tokens, int64_t width, Gate gate) const {
    return {c10::str("glu of ", width),
            {normal({tokens, width}, type), normal({tokens, 2 * width}, type) * 4, floats({tokens})},
            [gate](const Kernels& k, const Tensors& in) -> Tensors {
              const Tensor hidden = k.glu(in[1], gate), grad = in[0].clone(), gate_up = in[1].clone();
              const Tensor weighted = k.weighted_glu(in[1], gate, in[2]);
              const Tensor grad_weights = k.weighted_glu_backward(grad, gate_up, gate, in[2]);
              k.glu_backward(in[0], in[1], gate);
              return {hidden, weighted, grad, gate_up, grad_weights};
            }};
  }

  Case dropout(at::ScalarType type, int64_t tokens, int64_t channels) const {
    return {c10::str("dropout of ", channels),
            {normal({tokens, channels}, type), normal({tokens, channels}, type), ids(tokens, -(1L << 60), 1L << 60)},
            [](const Kernels& k, const Tensors& in) -> Tensors {
              const Dropout mask{in[2], ~uint64_t{6}, (1L << 32) - 5, 0.4};
              return {k.dropout(in[0], mask, {}), k.dropout(in[0], mask, in[1])};
            }};
  }

  Case loss(at::ScalarType type, int64_t tokens, int64_t vocabulary, double cap = 0) const {
    return {c10::str("loss of ", vocabulary),
            {normal({tokens, vocabulary}, type) * 3, ids(tokens, 3, vocabulary + 7), floats({tokens})},
            [cap](const Kernels& k, const Tensors& in) -> Tensors {
              const Tensor summary = k.logit_summary(in[0], in[1], 5, cap);
              Tensors results = summary.unbind(1);
              results.push_back(k.cross_entropy(in[0], summary, in[1], 5, cap, in[2], false));
              return results;
            }};
  }

  Case embedding(at::ScalarType type, int64_t tokens, int64_t channels) const {
    return {c10::str("embedding of ", channels),
            {normal({tokens, channels}, type), ids(tokens, -2, 8), floats({6, channels})},
            [](const Kernels& k, const Tensors& in) -> Tensors {
              k.embedding_backward(in[0], in[1], in[2]);
              return {};
            }};
  }

  Case weight_gradient(at::ScalarType type, int64_t tokens, int64_t channels) const {
    return {c10::str("weight gradient of ", channels),
            {floats({5, channels + 3}), normal({tokens, 9}, type), normal({tokens, channels + 1}, type)},
            [channels](const Kernels& k, const Tensors& in) -> Tensors {
              k.add_weight_gradient(in[0].narrow(1, 2, channels), in[1].narrow(1, 4, 5), in[2].narrow(1, 0, channels));
              return {};
            }};
  }

  Case update(at::ScalarType type, int64_t count) const {
    return {c10::str("update of ", count),
            {floats({count}), floats({count}), floats({count}).square(), floats({count}), normal({count}, type)},
            [count](const Kernels& k, const Tensors& in) -> Tensors {
              const Tensor total = in[0].new_ones({1}, at::kDouble);
              k.add_squares(in[3], total);
              k.adamw({in[0], in[1], in[2], in[3], {}, count}, {0.1, 0.9, 0.999, 1e-8, 0.5, 1, 1});
              k.adamw({in[0], in[1], in[2], in[3], in[4], count / 3}, {0.1, 0.9, 0.95, 1e-3, 0.5, 0.7, 2});
              return {total};
            }};
  }

  std::vector<Case> one_of_each(at::ScalarType type, int64_t tokens, int64_t size) const {
    return {norm(type, tokens, size),
            rope(type, tokens, 2 * size),
            glu(type, tokens, size, Gate::silu),
            loss(type, tokens, size),
            embedding(type, tokens, size),
            weight_gradient(type, tokens, size),
            update(type, tokens * size),
            dropout(type, tokens, size),
            norm(type, tokens, size, 1),
            glu(type, tokens, size, Gate::gelu),
            glu(type, tokens, size, Gate::clamped),
            loss(type, tokens, size, 5),
            partial_rope(type, tokens, 2 * size, size / 2)};
  }

  void expect_as_reference(const Case& each) const {
    expect_close(each.run(*kernels), each.run(ReferenceKernels()), each.name);
  }
};

constexpr std::array kTypes{at::kFloat, at::kBFloat16};

TEST_P(CudaKernelsTest, DeltaNetEqualsTheReference) {
  for (const at::ScalarType type : {at::kFloat, at::kBFloat16}) {
    for (const auto& [heads, taps] :
         {std::pair(DeltaHeads{.key_heads = 1, .value_heads = 2, .key_size = 70, .value_size = 33}, 4),
          {{.key_heads = 2, .value_heads = 2, .key_size = 3, .value_size = 8}, 1}}) {
      for (const Comparison& result : compare_delta_net(*kernels, place, type, heads, taps)) {
        EXPECT_LE(result.error, result.tolerance) << result.kernel << ", " << type << ", " << taps << " taps";
      }
    }
  }
}

TEST_P(CudaKernelsTest, PassTheStartUpComparison) {
  for (const at::ScalarType type : {at::kFloat, at::kBFloat16, at::kDouble}) {
    for (const ComparedSizes& sizes : awkward_sizes()) {
      for (const Comparison& result : compare_kernels(*kernels, place, type, sizes)) {
        EXPECT_LE(result.error, result.tolerance) << result.kernel << ' ' << type << ' ' << sizes.tokens;
      }
    }
  }
}

TEST_P(CudaKernelsTest, MultiplyEachRunOfSmallGroupsInOneCall) {
  std::vector<int64_t> rows(1100, 1);  // more than a call takes
  rows.insert(rows.end(), {0, 7, 0, 0, 2, 3});
  for (const auto& [depth, calls] : {std::pair{16, 3}, {12, 0}}) {  // rows of 24 bytes cannot be grouped
    const Tensor left = normal({1112, depth}, at::kBFloat16), right = normal({1106, 8, depth}, at::kBFloat16).mT();
    const Tensor got = normal({1112, 8}, at::kBFloat16), wanted = got.clone();
    const int64_t before = test::stand_in_calls();
    kernels->multiply_groups(got, left, right, rows);
    EXPECT_EQ(test::stand_in_calls() - before, place.is_cpu() ? calls : 0);
    ReferenceKernels().multiply_groups(wanted, left, right, rows);
    expect_close({got}, {wanted}, "grouped product");
  }
}

TEST_P(CudaKernelsTest, MatchTheReferenceInEveryElement) {
  for (const at::ScalarType type : kTypes) {
    for (const int64_t size : {1, 3, 4, 8, 33, 40, 48, 64, 128, 255, 256, 264}) {
      for (const Case& each : one_of_each(type, size % 2 == 0 ? 75 : 19, size)) expect_as_reference(each);
    }
  }
}

TEST_P(CudaKernelsTest, ReachTheLargestSizes) {
  for (const at::ScalarType type : kTypes) {
    for (const int64_t channels : {896, 3584, 16383, 16384, 16392}) expect_as_reference(norm(type, 5, channels));
    for (const int64_t vocabulary : {32001, 262144}) expect_as_reference(loss(type, 3, vocabulary));
    expect_as_reference(loss(type, 2, 262144, 30));
    expect_as_reference(update(type, 100003));
  }
}

TEST_P(CudaKernelsTest, TurnAnyPartOfAHead) {
  for (const at::ScalarType type : kTypes) {
    for (const int64_t frequencies : {0, 1, 4, 24, 48, 63, 64})
      expect_as_reference(partial_rope(type, 3, 128, frequencies));
    expect_as_reference(partial_rope(type, 3, 9, 2));
  }
}

TEST_P(CudaKernelsTest, TakeAnyOneOperandMisaligned) {
  for (const at::ScalarType type : kTypes) {
    for (const Case& each : one_of_each(type, 5, 16)) {
      const Tensors wanted = each.run(ReferenceKernels());
      for (size_t shifted = 0; shifted < each.operands.size(); ++shifted) {
        expect_close(each.run(*kernels, shifted), wanted, c10::str(each.name, " with operand ", shifted, " shifted"));
      }
    }
  }
}

TEST_P(CudaKernelsTest, TakeNoTokens) {
  for (const at::ScalarType type : kTypes) {
    for (const Case& each : one_of_each(type, 0, 16)) expect_as_reference(each);
  }
}

TEST_P(CudaKernelsTest, GiveTheSameBitsInAnyOrderOfThreads) {
  std::vector<Case> cases = one_of_each(at::kFloat, 60, 64);
  cases.insert(cases.end(), {norm(at::kFloat, 20, 2056), loss(at::kFloat, 3, 9001)});
  for (const Case& each : cases) {
    const Tensors first = each.run(*kernels);
    for (int again = 0; again < 4; ++again) {
      const Tensors later = each.run(*kernels);
      for (size_t index = 0; index < first.size(); ++index) EXPECT_TRUE(later[index].equal(first[index])) << each.name;
    }
  }
}

TEST_P(CudaKernelsTest, DropExactlyTheReferencesValues) {
  for (const at::ScalarType type : kTypes) {
    for (const int64_t channels : {131, 1024}) {
      const Case each = dropout(type, 33, channels);
      const Tensors got = each.run(*kernels), wanted = each.run(ReferenceKernels());
      for (size_t index = 0; index < wanted.size(); ++index) EXPECT_TRUE(got[index].equal(wanted[index])) << each.name;
    }
    const Tensor nans = normal({9, 64}, type).fill_(NAN), keys = ids(9, 0, 99);
    EXPECT_TRUE(kernels->dropout(nans, {keys, 1, 0, 0}, {}).isnan().all().item<bool>());
    const Tensor half = kernels->dropout(nans, {keys, 1, 0, 0.5}, {});
    EXPECT_TRUE((half == 0).equal(ReferenceKernels().dropout(nans, {keys, 1, 0, 0.5}, {}) == 0));
  }
}

TEST_P(CudaKernelsTest, NameTheLowestOfEqualLogits) {
  const Tensor firsts = at::tensor({0, 1, 7, 8, 9, 255, 256, 2049, 4098}, at::kLong).to(place);
  for (const at::ScalarType type : kTypes) {
    const Tensor logits = (at::arange(4099).to(place) >= firsts.unsqueeze(1)).to(type);
    EXPECT_TRUE(
        kernels->logit_summary(logits, firsts, 100, 0).select(1, kBestToken).equal((firsts + 100).to(at::kFloat)));
  }
}

TEST_P(CudaKernelsTest, SurviveExtremeValuesAndPassOnNaNs) {
  const Tensor logits =
      at::tensor({-kInfinity, 3e4F, -3e4F, -kInfinity, -kInfinity, -kInfinity, 1.0F, std::nanf(""), 2.0F});
  const Tensor summary = kernels->logit_summary(logits.view({3, 3}).to(place), ids(3, 0, 3), 0, 0).cpu();
  EXPECT_EQ(summary[0][kLogSumExp].item<float>(), 3e4F);
  EXPECT_EQ(summary[1][kLogSumExp].item<float>(), -kInfinity);
  EXPECT_TRUE(std::isnan(summary[2][kLogSumExp].item<float>()));

  for (const Gate gate : {Gate::silu, Gate::gelu}) {
    const Tensor gate_up = at::tensor({-1e4F, 1e4F, 2.0F, 2.0F}).view({1, 4}).to(place),
                 grad = gate_up.new_ones({1, 2});
    kernels->glu_backward(grad, gate_up, gate);
    EXPECT_TRUE(grad.cpu().equal(at::tensor({0.0F, 2e4F}).view({1, 2})));
    EXPECT_TRUE(gate_up.cpu().equal(at::tensor({0.0F, 2.0F, 0.0F, 1e4F}).view({1, 4})));
  }

  const Tensor values = floats({8}).fill_(0x1p100), total = values.new_zeros({1}, at::kDouble);
  kernels->add_squares(values, total);
  EXPECT_EQ(total.item<double>(), 0x1p203);
}

TEST_P(CudaKernelsTest, RefuseOperandsThatTheyWouldMisread) {
  const Tensor input = floats({4, 8}), weight = floats({8});
  const auto refused = testing::ThrowsMessage<std::runtime_error>(testing::HasSubstr("add_rms_norm needs"));
  EXPECT_THAT([&] { kernels->add_rms_norm(input, floats({8, 4}).t(), weight, {}); }, refused);
  EXPECT_THAT([&] { kernels->add_rms_norm(input, {}, weight.to(at::kBFloat16), {}); }, refused);
  EXPECT_THAT([&] { kernels->add_rms_norm(input, {}, floats({7}), {}); }, refused);
}

ON_EACH_BACKEND(CudaKernelsTest);

// Only the last token is filled in and computed; the rest of each tensor is address space.
TEST(CudaKernelsOnTheHost, IndexPastFourBillionElements) {
  test::guard_cpu_tensors();
  const Kernels& kernels = test::emulated_cuda_kernels();
  const ReferenceKernels reference;
  constexpr int64_t kTokens = (1 << 20) + 1, kWidth = 4096;
  const auto last = [](const Tensor& rows) { return rows.slice(0, -1); };
  const auto huge = [&](int64_t width, at::ScalarType type) {
    const Tensor rows = at::empty({kTokens, width}, type);
    last(rows).normal_();
    return rows;
  };
  const auto expect_last = [&](const Tensor& got, const Tensor& wanted) {
    expect_close({last(got)}, {wanted}, "the last token");
  };
  const Tensor rows = huge(kWidth, at::kBFloat16), weight = last(rows)[0].clone(), wide_rows = huge(kWidth, at::kFloat);

  const Tensor table_row = last(wide_rows) + last(rows);
  kernels.embedding_backward(last(rows), at::tensor({kTokens - 1}), wide_rows);
  expect_last(wide_rows, table_row);

  const LastBlocksOnly only_the_end(4);
  expect_last(kernels.add_rms_norm(rows, rows, weight, {1e-5}).normed,
              reference.add_rms_norm(last(rows), last(rows), weight, {1e-5}).normed);
  expect_last(kernels.glu(rows, Gate::silu), reference.glu(last(rows), Gate::silu));

  const Tensor keys = at::arange(kTokens);
  expect_last(kernels.dropout(rows, {keys, 1, 2, 0.5}, {}), reference.dropout(last(rows), {last(keys), 1, 2, 0.5}, {}));

  const Tensor angles = huge(64, at::kFloat), turned = last(rows).clone();
  kernels.rope(rows, {16, 8, angles, angles});
  reference.rope(turned, {16, 8, last(angles), last(angles)});
  expect_last(rows, turned);

  const Tensor targets = at::arange(kTokens) % 7, weights = wide_rows.new_ones({kTokens}), logits = last(rows).clone();
  const Tensor summary = kernels.logit_summary(rows, targets, 0, 0);
  expect_last(summary, reference.logit_summary(logits, last(targets), 0, 0));
  kernels.cross_entropy(rows, summary, targets, 0, 0, weights, false);
  reference.cross_entropy(logits, last(summary), last(targets), 0, 0, last(weights), false);
  expect_last(rows, logits);

  const Tensor first = huge(kWidth, at::kFloat), second = huge(kWidth, at::kFloat), gradient = huge(kWidth, at::kFloat);
  const auto end_of = [&](const Tensor& all) { return last(all)[0].clone(); };
  last(second).abs_();
  const AdamState wanted{end_of(wide_rows), end_of(first), end_of(second), end_of(gradient), end_of(rows), kWidth};
  const AdamStep step{0.1, 0.9, 0.95, 1e-3, 0.5};
  kernels.adamw({wide_rows.view(-1), first.view(-1), second.view(-1), gradient.view(-1), rows.view(-1), rows.numel()},
                step);
  reference.adamw(wanted, step);
  expect_last(rows, wanted.working.unsqueeze(0));
}

}  // namespace
}  // namespace longhaul::kernels
