#include "cuda/stand_ins.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/native/GroupedMMUtils.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/tensor.h>
#include <torch/library.h>

#include <cmath>
#include <limits>
#include <optional>
#include <tuple>

namespace longhaul::test {
namespace {

using at::Tensor;
using Window = std::optional<int64_t>;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

thread_local int64_t calls = 0;

void check_heads(const Tensor& heads, const Tensor& q) {
  TORCH_CHECK(heads.scalar_type() == at::kBFloat16 || heads.scalar_type() == at::kHalf, "only fp16 and bf16");
  TORCH_CHECK(heads.scalar_type() == q.scalar_type() && heads.dim() == 3 && heads.size(2) == q.size(2));
  TORCH_CHECK(heads.size(2) % 8 == 0 && heads.size(2) <= 256, "head size");
  TORCH_CHECK(heads.stride(2) == 1, "the last dimension must be contiguous");
  TORCH_CHECK(reinterpret_cast<uintptr_t>(heads.data_ptr()) % 16 == 0 &&
                  (heads.size(0) == 1 || heads.stride(0) % 8 == 0) && (heads.size(1) == 1 || heads.stride(1) % 8 == 0),
              "a GPU would fault on a misaligned address");
}

void check_offsets(const Tensor& offsets, int64_t tokens, int64_t longest) {
  TORCH_CHECK(offsets.scalar_type() == at::kInt && offsets.dim() == 1 && offsets.is_contiguous(), "offsets are int32");
  TORCH_CHECK(offsets.numel() > 1, "batch size must be positive");
  TORCH_CHECK(offsets.numel() - 1 <= 65535, "a GPU's grid has no room for so many spans");
  TORCH_CHECK(offsets[0].item<int>() == 0 && offsets[-1].item<int>() == tokens, "a GPU would leave tokens unwritten");
  TORCH_CHECK(offsets.diff().max().item<int>() <= longest, "a GPU would leave the end of a long span unwritten");
}

Tensor rounded_like(const Tensor& values, const Tensor& like) { return values.to(like.scalar_type()).to(at::kFloat); }

// The arguments that both directions take.
struct Problem {
  Tensor q, k, v, query_offsets, key_offsets;
  int64_t longest_query, longest_key;
  double dropout;
  bool causal;
  std::optional<double> given_scale;
  Window left, right;

  void check() const {
    for (const Tensor& heads : {q, k, v}) check_heads(heads, q);
    TORCH_CHECK(k.sizes() == v.sizes() && q.size(1) % k.size(1) == 0 && query_offsets.sizes() == key_offsets.sizes());
    TORCH_CHECK(dropout == 0, "the stand-in has no dropout");
    check_offsets(query_offsets, q.size(0), longest_query);
    check_offsets(key_offsets, k.size(0), longest_key);
  }

  int64_t spans() const { return query_offsets.numel() - 1; }
  int64_t group() const { return q.size(1) / k.size(1); }
  double scale() const { return given_scale.value_or(1 / std::sqrt(q.size(2))); }

  // Views of one span, heads first, of a tensor that has tokens first.
  static Tensor span_of(const Tensor& tensor, const Tensor& offsets, int64_t span) {
    return tensor.slice(0, offsets.data_ptr<int>()[span], offsets.data_ptr<int>()[span + 1]).transpose(0, 1);
  }
  Tensor by_query(const Tensor& tensor, int64_t span) const { return span_of(tensor, query_offsets, span); }
  Tensor by_key(const Tensor& tensor, int64_t span) const { return span_of(tensor, key_offsets, span); }
  Tensor for_each_head(const Tensor& tensor, int64_t span) const {
    return by_key(tensor, span).to(at::kFloat).repeat_interleave(group(), 0);
  }

  // [H,queries,keys]. The last query lines up with the last key. A window's bounds are inclusive, and are cut to int.
  Tensor scores(int64_t span) const {
    const Tensor all = by_query(q, span).to(at::kFloat).bmm(for_each_head(k, span).mT()) * scale();
    const int64_t queries = all.size(1), keys = all.size(2);
    const Tensor ahead = at::arange(keys) - (at::arange(queries) + keys - queries).unsqueeze(1);
    const int before = static_cast<int>(left.value_or(-1)), after = causal ? 0 : static_cast<int>(right.value_or(-1));
    if (before >= 0 && before < longest_key) all.masked_fill_(ahead < -before, -kInfinity);
    if (after >= 0 && after < longest_key) all.masked_fill_(ahead > after, -kInfinity);
    return all;
  }
};

std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor> flash_forward(
    const Tensor& q, const Tensor& k, const Tensor& v, const std::optional<Tensor>& query_offsets,
    const std::optional<Tensor>& key_offsets, int64_t longest_query, int64_t longest_key, double dropout, bool causal,
    bool debug_mask, std::optional<double> scale, Window left, Window right, const std::optional<Tensor>& used_keys,
    const std::optional<Tensor>& alibi) {
  ++calls;
  TORCH_CHECK(query_offsets && key_offsets && !debug_mask && !used_keys && !alibi, "the stand-in lacks that form");
  const Problem problem{q,           k,       v,      *query_offsets, *key_offsets, longest_query,
                        longest_key, dropout, causal, scale,          left,         right};
  problem.check();
  TORCH_CHECK(longest_query > 1 || problem.group() == 1 || left.value_or(-1) >= 0 || right.value_or(-1) >= 0,
              "a GPU would take its path for decoding, which swaps heads and tokens");

  const Tensor out = at::empty_like(q), lse = q.new_empty({q.size(1), q.size(0)}, at::kFloat);
  for (int64_t span = 0; span < problem.spans(); ++span) {
    const Tensor scores = problem.scores(span), sums = scores.logsumexp(2);
    sums.masked_fill_(sums == -kInfinity, kInfinity);  // a query that sees no key
    problem.by_query(lse.t(), span).copy_(sums);
    problem.by_query(out, span).copy_(
        rounded_like((scores - sums.unsqueeze(2)).exp(), q).bmm(problem.for_each_head(v, span)));
  }
  return {out, lse, q.new_empty({2}, at::kUInt64), q.new_empty({}, at::kUInt64), q.new_empty({0})};
}

std::tuple<Tensor, Tensor, Tensor> flash_backward(const Tensor& grad_out, const Tensor& q, const Tensor& k,
                                                  const Tensor& v, const Tensor& out, const Tensor& lse,
                                                  const Tensor& query_offsets, const Tensor& key_offsets,
                                                  int64_t longest_query, int64_t longest_key, double dropout,
                                                  bool causal, const Tensor& /*random_state*/, const Tensor& /*unused*/,
                                                  std::optional<double> scale, Window left, Window right) {
  ++calls;
  const Problem problem{q,           k,       v,      query_offsets, key_offsets, longest_query,
                        longest_key, dropout, causal, scale,         left,        right};
  problem.check();
  for (const Tensor& heads : {grad_out.contiguous(), out.contiguous()}) {
    check_heads(heads, q);
    TORCH_CHECK(heads.sizes() == q.sizes());
  }
  TORCH_CHECK(
      lse.scalar_type() == at::kFloat && lse.is_contiguous() && lse.sizes() == at::IntArrayRef({q.size(1), q.size(0)}),
      "a GPU would read the log-sum-exp as contiguous float32 [H,T]");

  const Tensor grad_q = at::empty_like(q), grad_k = at::empty_like(k), grad_v = at::empty_like(v);
  // Each query head's share is rounded before the group is summed.
  const auto sum_groups = [&](const Tensor& shares) {
    return rounded_like(shares, q).unflatten(0, {k.size(1), -1}).sum(1);
  };
  for (int64_t span = 0; span < problem.spans(); ++span) {
    const auto floats = [&](const Tensor& tensor) { return problem.by_query(tensor, span).to(at::kFloat); };
    const Tensor grad = floats(grad_out), weights = (problem.scores(span) - floats(lse.t()).unsqueeze(2)).exp();
    const Tensor grad_weights = grad.bmm(problem.for_each_head(v, span).mT());
    const Tensor grad_scores = rounded_like(weights * (grad_weights - (grad * floats(out)).sum(2, true)), q);
    problem.by_query(grad_q, span).copy_(grad_scores.bmm(problem.for_each_head(k, span)) * problem.scale());
    problem.by_key(grad_k, span).copy_(sum_groups(grad_scores.mT().bmm(floats(q)) * problem.scale()));
    problem.by_key(grad_v, span).copy_(sum_groups(rounded_like(weights, q).mT().bmm(grad)));
  }
  return {grad_q, grad_k, grad_v};
}

// The operands of cuDNN, [1,heads,T,D], as one span of flash attention's.
class Dense {
 public:
  Dense(const Tensor& q, const Tensor& k, const Tensor& v, bool causal)
      : queries(heads(q)), keys(heads(k)), values(heads(v)), key_(c10::str(causal, layout(q), layout(k), layout(v))) {
    ++cudnn_stand_in().calls;
    cudnn_stand_in().heads.insert(c10::str(q.size(1), ":", k.size(1)));
    TORCH_CHECK_WITH(OutOfMemoryError, cudnn_stand_in().fault != CudnnFault::out_of_memory, "out of memory");
    TORCH_CHECK(q.size(3) <= 128 && k.size(2) > 1, "cuDNN has no plan for these sizes");
    TORCH_CHECK(!causal || q.size(2) == k.size(2), "a GPU would line the first query up with the first key");
  }

  static Tensor heads(const Tensor& batch) {
    TORCH_CHECK(batch.dim() == 4 && batch.size(0) == 1 && batch.stride(3) == 1);
    for (const int64_t stride : batch.strides().slice(0, 3)) TORCH_CHECK(stride > 0 && stride % 8 == 0, "stride");
    return batch[0].transpose(0, 1);
  }
  static Tensor laid_out_like(const Tensor& batch, const Tensor& result) {
    return at::empty_like(batch).copy_(result.transpose(0, 1));
  }
  static Tensor offsets(const Tensor& side) { return at::tensor({0, static_cast<int>(side.size(0))}); }
  static std::string layout(const Tensor& tensor) { return c10::str(tensor.sizes(), tensor.strides()); }

  void plan(CudnnFault refusal, const std::string& other_strides) const {
    TORCH_CHECK(cudnn_stand_in().fault != refusal, "No execution plans support the graph.");
    const auto plan = cudnn_stand_in().plans.try_emplace(c10::str(static_cast<int>(refusal), key_), other_strides);
    TORCH_CHECK(plan.first->second == other_strides, "a GPU would use the strides of an earlier call");
  }

  const Tensor queries, keys, values;

 private:
  std::string key_;
};

std::tuple<Tensor, Tensor, Tensor, Tensor, c10::SymInt, c10::SymInt, Tensor, Tensor, Tensor> cudnn_forward(
    const Tensor& q, const Tensor& k, const Tensor& v, const std::optional<Tensor>& bias, bool with_lse, double dropout,
    bool causal, bool debug_mask, std::optional<double> scale) {
  TORCH_CHECK(!bias && with_lse && !debug_mask, "the stand-in lacks that form");
  const Dense dense(q, k, v, causal);
  dense.plan(CudnnFault::no_forward_plan, "");
  const auto results =
      flash_forward(dense.queries, dense.keys, dense.values, Dense::offsets(dense.queries), Dense::offsets(dense.keys),
                    q.size(2), k.size(2), dropout, causal, false, scale, {}, {}, {}, {});
  --calls;
  const Tensor lse = std::get<1>(results).view({1, q.size(1), q.size(2), 1}), state = q.new_empty({}, at::kLong);
  if (cudnn_stand_in().fault == CudnnFault::wrong_log_sum_exp) lse.add_(0.1);
  return {Dense::laid_out_like(q, std::get<0>(results)), lse, {}, {}, q.size(2), k.size(2), state, state, {}};
}

std::tuple<Tensor, Tensor, Tensor> cudnn_backward(const Tensor& grad_out, const Tensor& q, const Tensor& k,
                                                  const Tensor& v, const Tensor& out, const Tensor& lse,
                                                  const Tensor& seed, const Tensor& offset, const Tensor& bias,
                                                  const Tensor& query_offsets, const Tensor& key_offsets,
                                                  int64_t queries, int64_t keys, double dropout, bool causal,
                                                  std::optional<double> scale) {
  TORCH_CHECK(!bias.defined() && !query_offsets.defined() && !key_offsets.defined(), "the stand-in lacks that form");
  TORCH_CHECK(seed.defined() && offset.defined(), "a Blackwell GPU would convert these even without dropout");
  TORCH_CHECK(queries == q.size(2) && keys == k.size(2));
  TORCH_CHECK(lse.sizes() == at::IntArrayRef({1, q.size(1), queries, 1}) &&
                  lse.strides() == at::IntArrayRef({q.size(1) * queries, queries, 1, 1}) &&
                  reinterpret_cast<uintptr_t>(lse.data_ptr()) % 16 == 0,
              "a GPU would read the log-sum-exp as aligned, contiguous [1,H,T,1]");
  const Dense dense(q, k, v, causal);
  dense.plan(CudnnFault::no_backward_plan, Dense::layout(grad_out) + Dense::layout(out));
  for (const Tensor& batch : {grad_out, out}) check_heads(Dense::heads(batch), dense.queries);
  const auto [grad_q, grad_k, grad_v] =
      flash_backward(Dense::heads(grad_out), dense.queries, dense.keys, dense.values, Dense::heads(out),
                     lse.view({-1, queries}), Dense::offsets(dense.queries), Dense::offsets(dense.keys), queries, keys,
                     dropout, causal, seed, offset, scale, {}, {});
  --calls;
  if (cudnn_stand_in().fault == CudnnFault::wrong_gradient) grad_k[0].zero_();
  const bool overflows =
      cudnn_stand_in().fault == CudnnFault::nan_at_negative_scores && lse.min().item<float>() < -88.8;
  if (overflows || cudnn_stand_in().fault == CudnnFault::nan_gradient) grad_q[0][0][0].fill_(NAN);
  return {Dense::laid_out_like(q, grad_q), Dense::laid_out_like(k, grad_k), Dense::laid_out_like(v, grad_v)};
}

Tensor& addmm_with_type(const Tensor& addend, const Tensor& left, const Tensor& right, at::ScalarType type,
                        const at::Scalar& beta, const at::Scalar& alpha, Tensor& out) {
  ++calls;
  const at::ScalarType given = left.scalar_type();
  TORCH_CHECK(left.dim() == 2 && right.dim() == 2 && left.size(1) == right.size(0) && given == right.scalar_type());
  TORCH_CHECK(type == given || (type == at::kFloat && (given == at::kBFloat16 || given == at::kHalf)));
  TORCH_CHECK(out.scalar_type() == type && (addend.scalar_type() == type || addend.scalar_type() == given));
  TORCH_CHECK(out.is_same(addend), "a GPU would copy the addend first");
  return out.addmm_(left.to(type), right.to(type), beta, alpha);
}

Tensor grouped_product(const Tensor& left, const Tensor& right, const std::optional<Tensor>& ends,
                       const std::optional<Tensor>& bias, std::optional<at::ScalarType> type) {
  ++calls;
  at::native::_grouped_mm_validate_inputs(left, right, ends, bias, type);
  TORCH_CHECK(left.dim() == 2 && right.dim() == 3 && !type, "the stand-in lacks that form");
  TORCH_CHECK(left.scalar_type() == at::kBFloat16 && right.dtype() == left.dtype(), "a GPU would make the host wait");
  TORCH_CHECK(right.size(0) < 1024 && ends->is_contiguous(), "too many groups, or scattered offsets");
  TORCH_CHECK(ends->select(0, -1).item<int>() == left.size(0), "a GPU would leave rows unwritten");
  TORCH_CHECK(ends->diff(1, 0, ends->new_zeros({1})).min().item<int>() > 0, "an empty group may hang a GPU");
  Tensor out = at::native::create_grouped_gemm_output_tensor(left, right, ends, at::kBFloat16);
  at::native::_grouped_mm_fallback(left, right, ends, bias, type, out);
  return out;
}

}  // namespace

void register_cuda_stand_ins() {
  static const torch::Library registered = [] {
    torch::Library library = MAKE_TORCH_LIBRARY_IMPL(aten, CPU);
    library.impl("_flash_attention_forward", TORCH_FN(flash_forward));
    library.impl("_flash_attention_backward", TORCH_FN(flash_backward));
    library.impl("_scaled_dot_product_cudnn_attention", TORCH_FN(cudnn_forward));
    library.impl("_scaled_dot_product_cudnn_attention_backward", TORCH_FN(cudnn_backward));
    library.impl("addmm.dtype_out", TORCH_FN(addmm_with_type));
    library.impl("_grouped_mm", TORCH_FN(grouped_product));
    return library;
  }();
}

int64_t stand_in_calls() { return calls; }

CudnnStandIn& cudnn_stand_in() {
  thread_local CudnnStandIn state;
  return state;
}

}  // namespace longhaul::test
