#include "longhaul/kernels/compare.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/tensor.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "longhaul/base/arithmetic.hpp"
#include "longhaul/kernels/divergence.hpp"
#include "longhaul/kernels/packed.hpp"
#include "longhaul/kernels/reference.hpp"

#include "kernels/compared.hpp"

namespace longhaul::kernels {
namespace {

constexpr double kEpsilon = 1e-5;

class Inputs : public ComparedSizes, public Draws {
 public:
  Inputs(const ComparedSizes& sizes, at::Device on, at::ScalarType type) : ComparedSizes(sizes), Draws(on, type) {}

  Tensor ids(int64_t low, int64_t high) { return integers(tokens, low, high); }

  Qkv qkv(int64_t queries, int64_t keys) {  // as views of fused projections
    const int64_t all = heads + 2 * kv_heads;
    const Tensor q = normal({queries, all, head_size}), kv = normal({keys, all, head_size});
    return {q.narrow(1, 0, heads), kv.narrow(1, heads, kv_heads), kv.narrow(1, heads + kv_heads, kv_heads)};
  }

  Segments segments(const std::vector<int64_t>& lengths) const {
    Segments result{.offsets = {0}};
    for (const int64_t length : lengths) result.offsets.push_back(result.offsets.back() + length);
    result.device_offsets = at::tensor(result.offsets, at::kInt).to(place());
    return result;
  }
};

void append(Outputs& outputs, const Outputs& more) { outputs.insert(outputs.end(), more.begin(), more.end()); }

Outputs norms_with(const NormOptions& options, const Kernels& kernels, Inputs& in) {
  const Tensor input = in.normal({in.tokens, in.hidden}), branch = in.normal(input.sizes());
  const Tensor weight = in.normal({in.hidden}), grad = in.normal(input.sizes()), sums = in.wide_normal({in.hidden});
  const Normed added = kernels.add_rms_norm(input, branch, weight, options);
  return {added.sum,
          added.normed,
          kernels.add_rms_norm(input, {}, weight, options).normed,
          kernels.rms_norm_backward(grad, branch, input, weight, options, sums),
          kernels.rms_norm_backward(grad, {}, input, weight, options, {}),
          sums};
}

Outputs norms(const Kernels& kernels, Inputs& in) { return norms_with({.epsilon = kEpsilon}, kernels, in); }

Outputs offset_norms(const Kernels& kernels, Inputs& in) {
  return norms_with({.epsilon = kEpsilon, .weight_offset = 1}, kernels, in);
}

Outputs layer_norms(const Kernels& kernels, Inputs& in) {
  constexpr double kLargeEpsilon = 0.1;  // a few values may have next to no variance, which would magnify rounding
  const Tensor input = in.normal({in.tokens, in.hidden}) + 1, branch = in.normal(input.sizes());
  const Tensor weight = in.normal({in.hidden}), bias = in.normal({in.hidden}), grad = in.normal(input.sizes());
  const Tensor weight_sums = in.wide_normal({in.hidden}), bias_sums = in.wide_normal({in.hidden});
  const Normed added = kernels.add_layer_norm(input, branch, weight, bias, kLargeEpsilon);
  return {added.sum,
          added.normed,
          kernels.add_layer_norm(input, {}, weight, bias, kLargeEpsilon).normed,
          kernels.layer_norm_backward(grad, branch, input, weight, kLargeEpsilon, weight_sums, bias_sums),
          kernels.layer_norm_backward(grad, {}, input, weight, kLargeEpsilon, {}, {}),
          weight_sums,
          bias_sums};
}

// A product with a bias, and its GELU.
Outputs perceptrons(const Kernels& kernels, Inputs& in) {
  const Tensor raised = in.normal({in.tokens, in.intermediate}), grad = in.normal(raised.sizes());
  const Tensor input = in.normal({in.tokens, in.hidden}), weight = in.normal({in.intermediate, in.hidden});
  const Tensor product = raised.clone();
  kernels.multiply_with_bias(product, input, weight.t(), in.normal({in.intermediate}));
  const Tensor activation = kernels.gelu(raised.mul_(2), Gelu::tanh);
  kernels.gelu_backward(grad, raised, Gelu::tanh);
  return {product, activation, grad, raised};
}

Rope rope_of(int64_t frequencies, Inputs& in) {
  const Tensor angles = in.wide_normal({in.tokens, frequencies});
  return {.heads = in.heads,
          .kv_heads = in.kv_heads,
          .cos = angles.cos(),
          .sin = angles.sin(),
          .norm = {.epsilon = kEpsilon},
          .unturned = in.head_size - 2 * frequencies};
}

// Without query and key norms, and then with them.
Outputs ropes_with(Rope rope, const Kernels& kernels, Inputs& in) {
  const int64_t all = rope.heads + 2 * rope.kv_heads, kept = rope.value_epsilon ? all : all - rope.kv_heads;
  const Tensor plain = in.normal({in.tokens, all * in.head_size}), normed = plain.clone();
  const Tensor before = plain.narrow(1, 0, kept * in.head_size).clone(at::MemoryFormat::Contiguous);
  const Tensor q_sums = in.wide_normal({in.head_size}), k_sums = in.wide_normal({in.head_size});
  const Qkv drawn = in.qkv(in.tokens, in.tokens);
  const Qkv grads{drawn.q, drawn.k.narrow(1, 0, rope.kv_heads), drawn.v.narrow(1, 0, rope.kv_heads)};
  kernels.rope(plain, rope);
  const Tensor plain_grad = kernels.rope_backward(grads, rope, rope.value_epsilon ? before : Tensor(), {}, {});
  rope.q_norm = in.normal({in.head_size});
  rope.k_norm = in.normal({in.head_size});
  kernels.rope(normed, rope);
  return {plain, normed, plain_grad, kernels.rope_backward(grads, rope, before, q_sums, k_sums), q_sums, k_sums};
}

Outputs ropes(const Kernels& kernels, Inputs& in) { return ropes_with(rope_of(in.head_size / 2, in), kernels, in); }

Outputs partial_ropes(const Kernels& kernels, Inputs& in) {
  Rope most = rope_of(in.head_size * 3 / 8, in), none = rope_of(0, in);
  most.query_scale = 1.5;
  most.query_scales = in.wide_normal({in.tokens});
  none.query_scale = 0.25;
  Outputs outputs = ropes_with(most, kernels, in);
  append(outputs, ropes_with(none, kernels, in));
  return outputs;
}

// The second time for a layer that borrows its keys and values.
Outputs head_norms(const Kernels& kernels, Inputs& in) {
  Rope rope = rope_of(in.head_size / 2, in);
  rope.norm.weight_offset = 1;
  rope.value_epsilon = 0.1;
  Outputs outputs = ropes_with(rope, kernels, in);
  rope.kv_heads = 0;
  append(outputs, ropes_with(rope, kernels, in));
  return outputs;
}

template <Gate Kind>
Outputs glus(const Kernels& kernels, Inputs& in) {
  const Tensor gate_up = in.normal({in.tokens, 2 * in.intermediate}) * (Kind == Gate::gelu ? 2 : 4),
               grad = in.normal({in.tokens, in.intermediate});
  const Tensor activation = kernels.glu(gate_up, Kind);
  const Tensor weights = in.wide_normal({in.tokens}), weighted_grad = grad.clone(), weighted_gate_up = gate_up.clone();
  const Tensor weighted = kernels.weighted_glu(gate_up, Kind, weights);
  const Tensor grad_weights = kernels.weighted_glu_backward(weighted_grad, weighted_gate_up, Kind, weights);
  kernels.glu_backward(grad, gate_up, Kind);
  return {activation, grad, gate_up, weighted, weighted_grad, weighted_gate_up, grad_weights};
}

Outputs dropouts(const Kernels& kernels, Inputs& in) {
  const Tensor input = in.normal({in.tokens, in.hidden}), sum = in.normal(input.sizes());
  const Dropout dropout{in.ids(-(int64_t{1} << 62), int64_t{1} << 62), 0xfedcba9876543210U, 5, 0.3};
  return {kernels.dropout(input, dropout, {}), kernels.dropout(input, dropout, sum), sum};
}

// The output, the log-sum-exp, and the gradients of q, k and v.
Outputs attend(const Qkv& qkv, const AttentionMask& mask, const Kernels& kernels, Inputs& in) {
  const Attended result = kernels.attention(qkv, mask);
  // From one result on both sides: a gradient that nearly cancels would magnify their last bit of difference.
  const Attended shared = ReferenceKernels().attention(qkv, mask);
  const Qkv grads = kernels.attention_backward(in.normal(qkv.q.sizes()), qkv, shared, mask);
  // An error in the log-sum-exp counts as it is, not relative to its size: it scales the probabilities.
  return {result.out, (result.lse - shared.lse).exp(), grads.q, grads.k, grads.v};
}

Outputs attend_under(const std::vector<AttentionMask>& masks, const Kernels& kernels, Inputs& in) {
  Outputs outputs;
  for (const AttentionMask& mask : masks) {
    append(outputs, attend(in.qkv(mask.queries.offsets.back(), mask.keys.offsets.back()), mask, kernels, in));
  }
  return outputs;
}

Outputs attentions(const Kernels& kernels, Inputs& in) {
  const Segments own = in.segments({in.tokens, 1, 5}), longer = in.segments({in.tokens + 9, 4, 5});
  const Segments single = in.segments({1, 1, 1});
  return attend_under(
      {{own, own}, {own, own, true, 7}, {own, longer, true, 10}, {own, longer, false}, {single, longer, false}},
      kernels, in);
}

Outputs long_attentions(const Kernels& kernels, Inputs& in) {
  const Segments spans = in.segments({in.tokens, 3});
  Outputs outputs = attend_under({{spans, spans}, {spans, spans, false}}, kernels, in);

  // Some heads of real models score every key far below 0, where exp(-lse) overflows. One channel does that here:
  // the last, since every term that is added after it would be rounded at its size, in the reference too.
  constexpr double kScore = -120;
  const double size = std::sqrt(-kScore * std::sqrt(in.head_size));
  const Qkv qkv = in.qkv(spans.offsets.back(), spans.offsets.back());
  qkv.q.select(2, -1).fill_(size);
  qkv.k.select(2, -1).fill_(-size);
  const Outputs negative = attend(qkv, {spans, spans}, kernels, in);
  // That channel's gradients are mostly magnified rounding, so they need only be finite.
  for (const Tensor& grad : {negative[2], negative[3]}) grad.select(2, -1).mul_(0);
  append(outputs, negative);
  return outputs;
}

template <int Cap>
Outputs losses(const Kernels& kernels, Inputs& in) {
  constexpr int64_t kFirstToken = 11;
  Outputs outputs;
  for (const bool dft : {false, true}) {
    // Once with the rows end to end, and once with padding between them, which must stay as it is.
    const Tensor padded = in.normal({in.tokens, dft ? in.vocabulary : round_up(in.vocabulary + 1, 8)}) * 3;
    const Tensor logits = padded.narrow(1, 0, in.vocabulary), targets = in.ids(0, in.vocabulary + 2 * kFirstToken);
    const Tensor summary = kernels.logit_summary(logits, targets, kFirstToken, Cap);
    const Tensor loss =
        kernels.cross_entropy(logits, summary, targets, kFirstToken, Cap, in.wide_normal({in.tokens}), dft);
    append(outputs, {summary.t(), loss, logits, padded});
  }
  return outputs;
}

// Each direction, with and without caps. The teacher leaves out some columns. Then the best of many equal logits.
Outputs divergences(const Kernels& kernels, Inputs& in) {
  const int64_t tokens = std::min<int64_t>(in.tokens, 11);  // each is computed alone
  Outputs outputs;
  for (const double beta : {0.0, 0.3, 1.0}) {
    for (const bool is_capped : {false, true}) {
      const int64_t stride = is_capped ? in.vocabulary : round_up(in.vocabulary + 1, 8);
      const Tensor student = in.normal({tokens, stride}) * 2, teacher = in.normal({tokens, stride}) * 2;
      teacher.slice(1, 2, stride, 3).fill_(-INFINITY);
      const Divergence divergence{.student = student.narrow(1, 0, in.vocabulary),
                                  .teacher = teacher.narrow(1, 0, in.vocabulary),
                                  .student_cap = is_capped && beta < 1 ? 4.0 : 0.0,
                                  .teacher_cap = is_capped && beta > 0 ? 3.0 : 0.0,
                                  .temperature = 1.5,
                                  .beta = beta};
      const Tensor norms = kernels.divergence_norms(divergence), sums = kernels.divergence_sums(divergence, norms);
      kernels.divergence_gradient(divergence, norms, sums, in.wide_normal({tokens}), divergence.student);
      append(outputs, {at::cat({norms, sums}, 1).t(), divergence.student, student});
    }
  }
  outputs.push_back(kernels.best_columns(in.normal({tokens, in.vocabulary}).mul_(4).round_(), 1 + in.vocabulary / 50));
  return outputs;
}

Outputs embeddings(const Kernels& kernels, Inputs& in) {
  const Tensor table = in.wide_normal({9, in.hidden}), grad = in.normal({in.tokens, in.hidden});
  kernels.embedding_backward(grad, in.ids(-1, 11), table);
  return {table};
}

// Whole and sliced, plain and transposed. What an overwritten result held before must not matter, even a NaN.
Outputs products(const Kernels& kernels, Inputs& in) {
  const auto sliced = [&](int64_t rows, int64_t columns) {
    return in.normal({rows, columns + 11}).narrow(1, 3, columns);
  };
  const int64_t rows = in.tokens, depth = in.hidden, columns = in.intermediate;
  const Tensor fresh = in.normal({rows, columns}).fill_(NAN), wider = in.normal({rows, columns + 11});
  const Tensor added = in.normal({rows, columns}), left = in.normal({rows, depth}), right = in.normal({columns, depth});
  kernels.multiply(fresh, left, right.t(), 1, false);
  const Tensor sliced_left = sliced(rows, depth), sliced_right = sliced(depth, columns), turned = sliced(depth, rows);
  kernels.multiply(wider.narrow(1, 8, columns), sliced_left, sliced_right, 0.5, false);
  kernels.multiply(wider.narrow(1, 3, columns), left, sliced_right, -0.25, true);
  kernels.multiply(added, turned.t(), right.t(), 0.125, true);
  return {fresh, wider, added};
}

// Uneven groups, with empty ones at both ends and between the others. The matrices lie both ways.
Outputs grouped_products(const Kernels& kernels, Inputs& in) {
  if (!in.has_experts) return {};
  const std::vector<int64_t> rows{0, in.tokens, 1, 9, 0, 0, 3, 0, 2, 5, 0};
  const int64_t all = in.tokens + 20;
  const Tensor matrices = in.normal({std::ssize(rows), in.intermediate, in.hidden});
  const Tensor input = in.normal({all, in.hidden}), grad = in.normal({all, in.intermediate});
  const Tensor output = grad.clone().fill_(NAN), grad_input = input.clone().fill_(NAN);
  kernels.multiply_groups(output, input, matrices.mT(), rows);
  kernels.multiply_groups(grad_input, grad, matrices, rows);
  return {output, grad_input};
}

Outputs weight_gradients(const Kernels& kernels, Inputs& in) {
  const Tensor sums = in.wide_normal({in.intermediate, in.hidden}), grad = in.normal({in.tokens, in.intermediate});
  kernels.add_weight_gradient(sums, grad, in.normal({in.tokens, in.hidden}));
  return {sums};
}

Outputs squares(const Kernels& kernels, Inputs& in) {
  const Tensor values = in.wide_normal({in.tokens * in.hidden + 3}), total = values.new_ones({1}, at::kDouble);
  kernels.add_squares(values, total);
  kernels.add_squares(values.slice(0, 3), total);
  return {total};
}

Outputs updates(const Kernels& kernels, Inputs& in) {
  const int64_t count = in.tokens * in.hidden + 1;
  const AdamState state{in.wide_normal({count}), in.wide_normal({count}), in.wide_normal({count}).square(),
                        in.wide_normal({count}), in.normal({count}),      count / 3};
  kernels.adamw(state, {0.1, 0.9, 0.95, 1e-3, 0.5, 0.7, 3});
  return {state.master, state.first_moment, state.second_moment, state.working};
}

// By rows, so that one wrong row of many shows. A row near zero is judged against the average row.
double relative_error(const Tensor& got, const Tensor& wanted) {
  if (got.sizes() != wanted.sizes() || got.dtype() != wanted.dtype()) return std::numeric_limits<double>::infinity();
  const auto row_norms = [](const Tensor& rows) {
    return rows.reshape({rows.dim() > 1 ? rows.size(0) : 1, -1}).square().sum(1).sqrt();
  };
  const Tensor exact = wanted.to(at::kDouble), sizes = row_norms(exact);
  return (row_norms(got.to(at::kDouble) - exact) / (sizes + sizes.mean() + 1e-30)).max().item<double>();
}

using Case = std::pair<std::string, Outputs (*)(const Kernels&, Inputs&)>;

Comparison compare(const Case& each, const Kernels& kernels, at::Device place, at::ScalarType type,
                   const ComparedSizes& sizes) {
  const auto& [name, run] = each;
  Inputs ours(sizes, place, type), theirs(sizes, place, type);
  return compare_outputs(name, type, run(kernels, ours), run(ReferenceKernels(), theirs));
}

}  // namespace

Comparison compare_outputs(const std::string& kernel, at::ScalarType type, const Outputs& got, const Outputs& wanted) {
  Comparison comparison{.kernel = kernel, .tolerance = type == at::kBFloat16 ? 2e-2 : 2e-5};
  for (size_t index = 0; index < wanted.size(); ++index) {
    const double error = relative_error(got[index].to(wanted[index].device()), wanted[index]);
    if (std::isnan(error) || error > comparison.error) comparison.error = error;
  }
  return comparison;
}

std::vector<Comparison> compare_kernels(const Kernels& kernels, at::Device place, at::ScalarType type,
                                        const ComparedSizes& sizes) {
  const std::vector<Case> cases{{"residual and RMSNorm", norms},
                                {"RMSNorm times 1 + weight", offset_norms},
                                {"residual and LayerNorm", layer_norms},
                                {"bias and GELU", perceptrons},
                                {"Q/K norm and RoPE", ropes},
                                {"partial RoPE and query scale", partial_ropes},
                                {"1 + weight and weightless head norms", head_norms},
                                {"SwiGLU", glus<Gate::silu>},
                                {"GELU gate", glus<Gate::gelu>},
                                {"clamped gate", glus<Gate::clamped>},
                                {"dropout", dropouts},
                                {"attention", attentions},
                                {"cross-entropy", losses<0>},
                                {"cross-entropy of capped logits", losses<5>},
                                {"divergence from a teacher", divergences},
                                {"embedding gradient", embeddings},
                                {"matrix product", products},
                                {"grouped product", grouped_products},
                                {"weight gradient", weight_gradients},
                                {"gradient norm", squares},
                                {"AdamW", updates}};
  std::vector<Comparison> comparisons;
  comparisons.reserve(cases.size() + 1);
  for (const Case& each : cases) comparisons.push_back(compare(each, kernels, place, type, sizes));
  comparisons.push_back(compare_expansion(kernels, place, type));
  return comparisons;
}

Comparison compare_long_attention(const Kernels& kernels, at::Device place, at::ScalarType type,
                                  const ComparedSizes& sizes) {
  return compare({"long attention", long_attentions}, kernels, place, type, sizes);
}

std::vector<ComparedSizes> awkward_sizes() {
  return {{},
          {1, 3, 1, 2, 1, 1, 2},
          {67, 131, 53, 4099, 6, 2, 10},
          {.tokens = 19, .heads = 7, .kv_heads = 1, .head_size = 128},
          {.tokens = 9, .heads = 2, .kv_heads = 1, .head_size = 256},
          {.tokens = 13, .heads = 4, .kv_heads = 2, .head_size = 512},
          {300, 1024, 520, 2048, 3, 3, 64}};
}

}  // namespace longhaul::kernels
