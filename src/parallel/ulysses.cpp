#include "longhaul/parallel/ulysses.hpp"

#include <ATen/ops/stack.h>

#include <algorithm>
#include <vector>

namespace longhaul::parallel {
namespace {

using at::Tensor;

// Both [U,T/U,heads,D], with any strides. Block u goes to rank u, and comes from it.
struct Trade {
  Tensor from, to;
};

// Some trades in one exchange.
class Trading {
 public:
  Trading(comm::Group& group, const std::vector<Trade>& trades) {
    std::vector<comm::Message> sends, receives;
    for (const auto& [from, to] : trades) {
      const Tensor sent = from.contiguous(), received = to.is_contiguous() ? to : to.new_empty(to.sizes());
      for (int peer = 0; peer < group.size(); ++peer) {
        if (peer == group.rank()) continue;
        sends.push_back({.peer = peer, .tensor = sent[peer]});
        receives.push_back({.peer = peer, .tensor = received[peer]});
      }
      received[group.rank()].copy_(sent[group.rank()]);
      if (!received.is_same(to)) unpacking_.push_back({.from = received, .to = to});
    }
    traffic_ = group.exchange(sends, receives);
  }

  void finish() {
    traffic_.wait();
    for (const auto& [from, to] : std::exchange(unpacking_, {})) to.copy_(from);
  }

 private:
  comm::Pending traffic_;
  std::vector<Trade> unpacking_;
};

// The two forms of one of q, k, v and the output. Each rank's heads make `parts` equal parts.
struct Forms {
  Tensor by_tokens;  // [T/U,H,D]
  int64_t ranks = 0, parts = 0;

  // [parts,T,heads,D]
  Tensor new_stacked() const {
    return by_tokens.new_empty(
        {parts, by_tokens.size(0) * ranks, by_tokens.size(1) / ranks / parts, by_tokens.size(2)});
  }

  // `by_heads` is [T,heads,D].
  Trade to_heads(int64_t part, const Tensor& by_heads) const {
    return {blocks(part), by_heads.unflatten(0, {ranks, -1})};
  }
  Trade to_tokens(int64_t part, const Tensor& by_heads) const {
    return {by_heads.unflatten(0, {ranks, -1}), blocks(part)};
  }

  Tensor blocks(int64_t part) const {
    return by_tokens.unflatten(1, {ranks, parts, -1}).select(2, part).transpose(0, 1);
  }
};

// Of a tensor like `stack`, which is [parts,T,heads,D].
Forms empty_forms(const Tensor& stack, int64_t ranks) {
  const int64_t parts = stack.size(0);
  return {stack.new_empty({stack.size(1) / ranks, ranks * parts * stack.size(2), stack.size(3)}), ranks, parts};
}

// The gradients of the other ranks' sinks stay zero here, and are summed over the ranks like any other.
nn::AttentionOptions for_heads(nn::AttentionOptions options, const comm::Group& group, int64_t index, int64_t groups) {
  for (Tensor* values : {&options.sinks, &options.grad_sinks}) {
    if (values->defined()) *values = values->chunk(group.size() * groups)[group.rank() * groups + index];
  }
  return options;
}

Tensor stacked(const std::vector<Tensor>& parts) {
  return parts.size() == 1 ? parts[0].unsqueeze(0) : at::stack(parts);
}

// Consecutive groups share a part of the keys and values, if there are more groups than key/value heads.
nn::AttentionSaved group_of(const nn::AttentionSaved& saved, int64_t index) {
  const auto& [q, k, v] = saved.qkv;
  const int64_t part = index * k.size(0) / q.size(0);
  nn::AttentionSaved one{.qkv = {q[index], k[part], v[part]}};
  if (!saved.result.out.defined()) return one;
  const Tensor lse = saved.result.lse[index];
  one.result = {saved.result.out[index], index == 0 ? lse : lse.clone()};  // cuDNN wants it aligned
  return one;
}

}  // namespace

Tensor Ulysses::forward(const kernels::Qkv& qkv, const nn::AttentionOptions& options, nn::AttentionSaved& saved) {
  const int64_t ranks = group_.size(), kv_heads = qkv.k.size(1) / ranks;
  const int64_t groups = head_groups_.count(qkv.q.size(0) * ranks, qkv.q.size(1) / ranks, kv_heads);
  const int64_t parts = std::min(groups, kv_heads), sharers = groups / parts;
  const Forms q{qkv.q, ranks, groups}, k{qkv.k, ranks, parts}, v{qkv.v, ranks, parts};
  saved.qkv = {q.new_stacked(), k.new_stacked(), v.new_stacked()};
  const Forms out = empty_forms(saved.qkv.q, ranks);
  const auto fetch = [&](int64_t index) {
    std::vector trades{q.to_heads(index, saved.qkv.q[index])};
    if (const int64_t part = index / sharers; index % sharers == 0) {
      trades.insert(trades.end(), {k.to_heads(part, saved.qkv.k[part]), v.to_heads(part, saved.qkv.v[part])});
    }
    return Trading(group_, trades);
  };

  std::vector<Trading> coming, leaving;
  std::vector<Tensor> outs, lses;
  coming.push_back(fetch(0));
  for (int64_t index = 0; index < groups; ++index) {
    if (index + 1 < groups) coming.push_back(fetch(index + 1));
    coming[index].finish();
    nn::AttentionSaved one = group_of(saved, index);
    const Tensor attended = inner_->forward(kernels::Qkv(one.qkv), for_heads(options, group_, index, groups), one);
    leaving.emplace_back(group_, std::vector{out.to_tokens(index, attended)});
    outs.push_back(one.result.out);
    lses.push_back(one.result.lse);
  }
  if (!saved.result.out.defined()) saved.result = {stacked(outs), stacked(lses)};
  for (Trading& trading : leaving) trading.finish();
  return out.by_tokens;
}

kernels::Qkv Ulysses::backward(const Tensor& grad_out, const nn::AttentionOptions& options,
                               const nn::AttentionSaved& saved) {
  const int64_t ranks = group_.size(), groups = saved.qkv.q.size(0), sharers = groups / saved.qkv.k.size(0);
  const Forms given{grad_out, ranks, groups};
  const Forms q = empty_forms(saved.qkv.q, ranks), k = empty_forms(saved.qkv.k, ranks),
              v = empty_forms(saved.qkv.v, ranks);
  std::vector<Trading> coming, leaving;
  std::vector<Tensor> arrivals;
  const auto fetch = [&](int64_t index) {
    arrivals.push_back(grad_out.new_empty(saved.qkv.q[index].sizes()));
    coming.emplace_back(group_, std::vector{given.to_heads(index, arrivals.back())});
  };

  const at::ScalarType type = grad_out.scalar_type();
  Tensor grad_k, grad_v;
  fetch(0);
  for (int64_t index = 0; index < groups; ++index) {
    if (index + 1 < groups) fetch(index + 1);
    coming[index].finish();
    const kernels::Qkv grads = inner_->backward(std::exchange(arrivals[index], {}),
                                                for_heads(options, group_, index, groups), group_of(saved, index));
    const auto summed = [&](const Tensor& sum, const Tensor& more) {
      return index % sharers == 0 ? more : sum.to(kernels::wide(type)).add_(more);
    };
    grad_k = summed(grad_k, grads.k);
    grad_v = summed(grad_v, grads.v);
    std::vector trades{q.to_tokens(index, grads.q)};
    if (const int64_t part = index / sharers; (index + 1) % sharers == 0) {
      trades.insert(trades.end(), {k.to_tokens(part, grad_k.to(type)), v.to_tokens(part, grad_v.to(type))});
    }
    leaving.emplace_back(group_, trades);
  }
  for (Trading& trading : leaving) trading.finish();
  return {q.by_tokens, k.by_tokens, v.by_tokens};
}

}  // namespace longhaul::parallel
