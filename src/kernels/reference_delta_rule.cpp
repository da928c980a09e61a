// The delta rule as batched products over all chunks, which is also how GPUs run it. In a chunk that state S enters,
// let decay[i,j] be how much is left at token i of what token j wrote, `since_start` the same for S, and `until_end`
// the last row of `decay`. The tokens write the rows of N:
//
//   (1 + beta (K K' decay, below the diagonal)) N = beta (V - since_start K S)
//   output = since_start Q S + (Q K' decay) N
//   next S = since_start[last] S + (until_end K)' N
#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>

#include <bit>
#include <utility>

#include "longhaul/base/delta_tiling.hpp"
#include "longhaul/kernels/delta_net.hpp"
#include "longhaul/kernels/reference.hpp"

namespace longhaul::kernels {
namespace {

constexpr int64_t kLast = kDeltaChunk - 1;

Tensor row_products(const Tensor& left, const Tensor& right) { return (left * right).sum(2, true); }

// (1 + lower)^-1, for `lower` [n,chunk,chunk] with zeros from the diagonal up. Blocks on the diagonal double in size.
Tensor inverse_of_one_plus(const Tensor& lower) {
  constexpr int64_t kLevels = std::countr_zero(uint64_t{kDeltaChunk});
  const at::TensorOptions indices = lower.options().dtype(at::kLong);
  const Tensor places = at::arange(kDeltaChunk, indices), levels = at::arange(kLevels, indices).view({-1, 1, 1});
  // The corners that each doubling takes in: where the highest bit in which row and column differ is the level's.
  const Tensor corners = places.bitwise_xor(places.unsqueeze(1)).bitwise_right_shift(levels).eq(1).to(lower.dtype());
  Tensor inverse = (lower * corners[0]).neg_();
  inverse.diagonal(0, 1, 2).fill_(1);
  for (int64_t level = 1; level < kLevels; ++level) {
    inverse.sub_(inverse.bmm(lower * corners[level]).bmm(inverse));
  }
  return inverse;
}

// From maps [chunks,heads,Dk,Dk+width], which are M beside B, to states [chunks+spans,heads,Dk,width]. The first spans
// start from `initial` if that is defined, and the others from zero.
Tensor scan_states(Tensor maps, const ChunkScan& scan, const Tensor& initial) {
  const int64_t rows = maps.size(0) + scan.starts.size(0), heads = maps.size(1), size = maps.size(2);
  const auto linear = [&](const Tensor& map) { return map.flatten(0, 1).slice(2, 0, size); };
  const auto offset = [&](const Tensor& map) { return map.flatten(0, 1).slice(2, size); };
  std::vector<Tensor> earlier;
  for (const ChunkScan::Level& level : scan.levels) {
    earlier.push_back(maps.index_select(0, level.earlier));
    if (level.later.size(0) == 0) break;
    const Tensor later = std::exchange(maps, {}).index_select(0, level.later);
    maps = linear(later).bmm(earlier.back().narrow(0, 0, later.size(0)).flatten(0, 1)).view(later.sizes());
    offset(maps).add_(offset(later));
  }
  Tensor states = maps.new_zeros({rows, heads, size, maps.size(3) - size});
  maps.reset();
  if (initial.defined()) states.index_copy_(0, scan.starts.narrow(0, 0, initial.size(0)), initial);
  for (; !earlier.empty(); earlier.pop_back()) {
    const ChunkScan::Level& level = scan.levels[earlier.size() - 1];
    const Tensor before = states.index_select(0, level.from);
    const Tensor after = offset(earlier.back()).baddbmm(linear(earlier.back()), before.flatten(0, 1));
    states.index_copy_(0, level.to, after.view(before.sizes()));
  }
  return states;
}

// A batch, for some key heads and their value heads. Its matrices are wide and [chunks*heads,chunk,columns]; padding is
// zero.
class Round {
 public:
  Round(const DeltaTokens& tokens, const DeltaHeads& all, const DeltaSpans& spans, const ChunkBatch& batch,
        int64_t first, int64_t count)
      : batch_(batch),
        first_token_(spans.offsets[batch.first_span]),
        key_size_(all.key_size),
        value_size_(all.value_size),
        first_head_(first * all.group()),
        heads_(count * all.group()),
        wide_(tokens.gates.scalar_type()) {
    const std::vector<Tensor> parts =
        own_tokens(tokens.qkv).split_with_sizes({all.key_channels(), all.key_channels(), all.value_channels()}, 1);
    queries_ = parts[0].unflatten(1, {-1, key_size_}).narrow(1, first, count);
    keys_ = parts[1].unflatten(1, {-1, key_size_}).narrow(1, first, count);
    values_ = own_heads(parts[2].unflatten(1, {-1, value_size_}));
    gates_ = own_heads(own_tokens(tokens.gates));

    k_ = chunked(keys_);
    const Tensor gates = chunked(gates_), log_decay = gates.narrow(2, kLogDecay, 1);
    beta_ = gates.narrow(2, kBeta, 1);
    // Each entry sums its own terms. A difference of running sums would lose them after one strong decay.
    decay_ = log_decay.expand({-1, -1, kDeltaChunk}).tril(-1).cumsum(1).exp_().tril_();
    since_start_ = log_decay.cumsum(1).exp_();
    until_end_ = decay_.narrow(1, kLast, 1).mT();
    overlaps_ = k_.bmm(k_.mT()).mul_(decay_).tril_(-1);
    inverse_ = inverse_of_one_plus(overlaps_ * beta_);
  }

  // `out` may be undefined.
  void forward(const Tensor& states, const Tensor& out) const {
    const Tensor v = chunked(values_), initial = own_states(states), all = states_from(initial, v);
    if (initial.defined()) initial.copy_(all.narrow(0, batch_.chunks, initial.size(0)));
    if (!out.defined()) return;
    const Tensor entering = at_chunks(all), q = chunked(queries_);
    unchunk(q.bmm(entering).mul_(since_start_).baddbmm_(scores_of(q), written(v, entering)), own_values(out));
  }

  void state_gradients(const Tensor& grad_out, const Tensor& grad_states) const {
    const Tensor q = chunked(queries_), all = state_gradients_from({}, q, scores_of(q), chunked(own_values(grad_out)));
    own_states(grad_states).copy_(all.slice(0, batch_.chunks));
  }

  void backward(const Tensor& grad_out, const Tensor& states, const Tensor& grad_ends) const {
    const Tensor v = chunked(values_), entering = at_chunks(states_from(own_states(states), v));
    const Tensor q = chunked(queries_), scores = scores_of(q), grad = chunked(own_values(grad_out));
    Tensor grad_leaving = at_chunks(state_gradients_from(own_states(grad_ends), q, scores, grad));
    const Tensor rows = written(v, entering);
    const Tensor grad_right_side = inverse_.mT().bmm(k_.bmm(grad_leaving).mul_(until_end_).baddbmm_(scores.mT(), grad));
    unchunk(grad_right_side * beta_, values_);

    // Through the states: what queries and keys read of the one that enters, and what keys write to the one that
    // leaves.
    const Tensor grad_q = grad.bmm(entering.mT()).mul_(since_start_);
    const Tensor grad_k = rows.bmm(grad_leaving.mT()).mul_(until_end_);
    const Tensor grad_read = grad_right_side.bmm(entering.mT()).mul_(since_start_), read = row_products(k_, grad_read);
    const Tensor by_start = row_products(q, grad_q).sub_(read * beta_), by_end = row_products(k_, grad_k);
    by_start.narrow(1, kLast, 1).addcmul_(grad_leaving.mul_(entering).sum({1, 2}, true), whole_decay());
    grad_leaving.reset();
    grad_k.addcmul_(grad_read, beta_, -1);

    // Within the chunk.
    const Tensor grad_scores = grad.bmm(rows.mT()), grad_lower = grad_right_side.bmm(rows.mT()).neg_().tril_(-1);
    const Tensor grad_beta = row_products(grad_right_side, v).sub_(read).add_(row_products(grad_lower, overlaps_));
    const Tensor by_pairs = (grad_scores * scores).addcmul_(grad_lower.mul_(beta_), overlaps_);
    grad_scores.mul_(decay_);
    grad_lower.mul_(decay_);
    unchunk(grad_q.baddbmm_(grad_scores, k_), queries_);
    unchunk(grad_k.baddbmm_(grad_scores.mT(), q).baddbmm_(grad_lower + grad_lower.mT(), k_), keys_);

    // A token's decay acts on every path that passes it. Only those are summed, so that nothing has to cancel.
    const Tensor grad_log_decay = by_start.flip(1).cumsum(1).flip(1);
    // Transposed, since CUDA is slow to scan a short last dimension.
    const Tensor begun = by_pairs.mT().cumsum(1).triu_(1).sum(2, true).add_(by_end.cumsum(1));
    grad_log_decay.slice(1, 1).add_(begun.slice(1, 0, kLast));
    unchunk(at::cat({grad_log_decay, grad_beta}, 2), gates_);
  }

 private:
  Tensor own_tokens(const Tensor& rows) const { return rows.narrow(0, first_token_, batch_.slots.size(0)); }
  Tensor own_heads(const Tensor& heads) const { return heads.narrow(1, first_head_, heads_); }
  Tensor own_values(const Tensor& rows) const { return own_heads(own_tokens(rows).unflatten(1, {-1, value_size_})); }
  Tensor own_states(const Tensor& states) const {  // undefined if none of its spans has one
    if (!states.defined() || states.size(0) <= batch_.first_span) return {};
    return own_heads(states.slice(0, batch_.first_span, batch_.end_span));
  }
  Tensor at_chunks(const Tensor& states) const { return states.narrow(0, 0, batch_.chunks).flatten(0, 1); }
  Tensor whole_decay() const { return since_start_.narrow(1, kLast, 1); }
  Tensor scores_of(const Tensor& q) const { return q.bmm(k_.mT()).mul_(decay_); }

  // From [T,heads,size]. A key head is repeated for each of its value heads.
  Tensor chunked(const Tensor& tokens) const {
    const int64_t chunks = batch_.chunks, heads = tokens.size(1), size = tokens.size(2);
    const Tensor padded = tokens.new_zeros({chunks * kDeltaChunk, heads, size}).index_copy_(0, batch_.slots, tokens);
    return tokens.new_empty({chunks, heads, heads_ / heads, kDeltaChunk, size}, wide_)
        .copy_(padded.view({chunks, kDeltaChunk, heads, 1, size}).permute({0, 2, 3, 1, 4}))
        .flatten(0, 2);
  }

  // Its adjoint.
  void unchunk(const Tensor& matrices, const Tensor& tokens) const {
    const int64_t chunks = batch_.chunks, heads = tokens.size(1), size = tokens.size(2);
    const Tensor copies = matrices.view({chunks, heads, -1, kDeltaChunk, size});
    const Tensor padded = tokens.new_empty({chunks, kDeltaChunk, heads, size});
    padded.transpose(1, 2).copy_(heads == heads_ ? copies.squeeze(2) : copies.sum(2));
    tokens.copy_(padded.flatten(0, 1).index_select(0, batch_.slots));
  }

  // N.
  Tensor written(const Tensor& v, const Tensor& entering) const {
    return inverse_.bmm(k_.bmm(entering).mul_(since_start_).neg_().add_(v).mul_(beta_));
  }

  // Adds to M what is left of the state that enters.
  Tensor with_whole_decay(const Tensor& maps) const {
    maps.diagonal(0, 1, 2).add_(whole_decay().squeeze(2));
    return maps.unflatten(0, {batch_.chunks, heads_});
  }

  // States that are wider than the values take zeros for the rest of them.
  Tensor states_from(const Tensor& initial, const Tensor& v) const {
    const auto maps = [&] {
      Tensor right_side = at::cat({k_ * since_start_.neg(), v}, 2).mul_(beta_);
      if (const int64_t more = initial.defined() ? initial.size(3) - value_size_ : 0; more > 0) {
        right_side = at::constant_pad_nd(right_side, {0, more});
      }
      return with_whole_decay((k_ * until_end_).mT().bmm(inverse_).bmm(right_side));
    };
    return scan_states(maps(), batch_.forward, initial);
  }

  // A chunk's row has the gradient of the state that leaves it, and a span's that of its first state.
  Tensor state_gradients_from(const Tensor& grad_ends, const Tensor& q, const Tensor& scores,
                              const Tensor& grad) const {
    const auto maps = [&] {
      const Tensor erased = inverse_.bmm(k_ * (since_start_ * beta_).neg_());  // N is this times S, and more
      const Tensor both = erased.mT().bmm(at::cat({k_ * until_end_, scores.mT().bmm(grad)}, 2));
      both.slice(2, key_size_).add_((q * since_start_).mT().bmm(grad));
      return with_whole_decay(both);
    };
    return scan_states(maps(), batch_.backward, grad_ends);
  }

  const ChunkBatch& batch_;
  int64_t first_token_, key_size_, value_size_, first_head_, heads_;
  at::ScalarType wide_;
  Tensor queries_, keys_, values_, gates_;  // [T,heads,size]: views of the caller's
  Tensor k_, beta_, decay_, since_start_, until_end_;
  Tensor overlaps_;  // K K' decay, below the diagonal
  Tensor inverse_;   // of 1 + beta overlaps
};

void in_rounds(const DeltaTokens& tokens, const DeltaHeads& heads, const DeltaSpans& spans,
               const std::function<void(const Round&)>& work) {
  const int64_t at_once = key_heads_at_once(spans.tokens(), heads.key_heads, heads.value_heads);
  for (const ChunkBatch& batch : spans.batches) {
    for (int64_t first = 0; first < heads.key_heads; first += at_once) {
      work(Round(tokens, heads, spans, batch, first, std::min(at_once, heads.key_heads - first)));
    }
  }
}

}  // namespace

Tensor ReferenceKernels::delta_rule(const DeltaTokens& tokens, const DeltaHeads& heads, const DeltaSpans& spans,
                                    const Tensor& states) const {
  Tensor out = tokens.qkv.new_empty({spans.tokens(), heads.value_channels()});
  in_rounds(tokens, heads, spans, [&](const Round& round) { round.forward(states, out); });
  return out;
}

void ReferenceKernels::advance_states(const DeltaTokens& tokens, const DeltaHeads& heads, const DeltaSpans& spans,
                                      const Tensor& states) const {
  in_rounds(tokens, heads, spans, [&](const Round& round) { round.forward(states, {}); });
}

Tensor ReferenceKernels::state_gradients(const Tensor& grad_out, const DeltaTokens& tokens, const DeltaHeads& heads,
                                         const DeltaSpans& spans) const {
  Tensor grads = tokens.gates.new_empty({spans.count(), heads.value_heads, heads.key_size, heads.value_size});
  in_rounds(tokens, heads, spans, [&](const Round& round) { round.state_gradients(grad_out, grads); });
  return grads;
}

void ReferenceKernels::delta_rule_backward(const Tensor& grad_out, const DeltaTokens& tokens, const DeltaHeads& heads,
                                           const DeltaSpans& spans, const Tensor& states,
                                           const Tensor& grad_ends) const {
  in_rounds(tokens, heads, spans, [&](const Round& round) { round.backward(grad_out, states, grad_ends); });
}

void ReferenceKernels::add_products(const Tensor& out, const Tensor& left, const Tensor& right) const {
  out.baddbmm_(left, right);
}

}  // namespace longhaul::kernels
