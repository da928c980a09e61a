#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>

#include <cmath>
#include <utility>

#include "longhaul/nn/linear.hpp"
#include "longhaul/nn/op.hpp"

#include "nn/gate.hpp"
#include "nn/split_norm.hpp"

namespace longhaul::nn {
namespace {

using kernels::Qkv;

Tensor copy_of(const Tensor& view) { return view.clone(at::MemoryFormat::Contiguous); }

// [T,H,D] to [T,H*D]. The gate may be undefined.
Tensor gated(const Tensor& attended, const Tensor& gate) {
  return gate.defined() ? attended.flatten(1) * gate : attended.flatten(1);
}

// Self-attention for this tensor rank's heads. Queries, keys and values lie side by side in one tensor.
class Attention final : public Op {
 public:
  Attention(AttentionSpec spec, const AttentionSpec::Params& params)
      : spec_(std::move(spec)),
        heads_(params.heads),
        kv_heads_(borrows() ? 0 : params.kv_heads),
        inputs_(params.inputs),
        output_(params.output),
        q_norm_(params.q_norm),
        k_norm_(params.k_norm),
        sinks_(params.sinks) {
    if (!spec_.norms_span_heads || !q_norm_ || !k_norm_) return;
    spanning_norms_ = {{*q_norm_, params.first_query_channel}, {*k_norm_, params.first_key_channel}};
  }

  Tensor forward(const Context& context, const Params& params, const Tensor& input, Tape& tape) const override {
    auto [qkv, gate] = project(context, params, input, tape);
    if (spec_.shared_keys) {
      Carried::Keys& shared = context.carried.keys[*spec_.shared_keys];
      if (!shared.k.defined()) shared = {.k = copy_of(qkv.k), .v = copy_of(qkv.v)};
      if (borrows()) qkv = {qkv.q, shared.k, shared.v};
    }
    AttentionSaved core{.result = {tape.read(kOut), tape.read(kLogSumExp)}};
    const Tensor attended = context.attention.forward(qkv, options(params), core);
    tape.offer(kOut, core.result.out, Keep::attention);
    tape.offer(kLogSumExp, core.result.lse, Keep::attention);
    tape.offer(kQueries, core.qkv.q, Keep::everything);
    tape.offer(kKeys, core.qkv.k, Keep::everything);
    tape.offer(kValues, core.qkv.v, Keep::everything);
    tape.offer(kAttended, attended, Keep::everything);
    tape.offer(kGate, gate, Keep::everything);
    return output_.forward(context, params, gated(attended, gate), context.batch.dropout_keys, tape);
  }

  Tensor backward(const Context& context, const Params& params, const Tensor& grad, const Tensor& input,
                  Tape& tape) const override {
    const Tensor& keys = context.batch.dropout_keys;
    auto [grad_attended, grad_gate] = output_backward(context, params, grad, tape);
    Qkv grads = context.attention.backward(
        std::exchange(grad_attended, {}).unflatten(1, {heads_, spec_.head_size}), options(params),
        {{tape.take(kQueries), tape.take(kKeys), tape.take(kValues)}, {tape.take(kOut), tape.take(kLogSumExp)}});
    if (spec_.shared_keys) settle_shared_gradients(context.carried, grads);
    Tensor grad_projected = unproject(context, params, std::exchange(grads, {}), tape);
    if (spec_.is_gated) grad_projected = at::cat({std::exchange(grad_gate, {}), grad_projected}, 1);
    return inputs_.backward(context, params, grad_projected, input, keys, tape);
  }

 private:
  enum Slot : size_t { kOut, kLogSumExp, kQueries, kKeys, kValues, kAttended, kBeforeNorms, kGate };

  bool borrows() const { return spec_.keys == AttentionSpec::Keys::borrowed; }
  bool has_keys_as_values() const { return spec_.keys == AttentionSpec::Keys::also_values; }

  AttentionOptions options(const Params& params) const {
    if (!sinks_) return {.window = spec_.window};
    const auto& [value, grad] = params[*sinks_];
    return {.window = spec_.window, .sinks = value.to(kernels::wide(value.scalar_type())), .grad_sinks = grad};
  }

  Qkv heads_of(const Tensor& fused) const {
    const std::vector<Tensor> parts =
        fused.unflatten(1, {-1, spec_.head_size}).split_with_sizes({heads_, kv_heads_, kv_heads_}, 1);
    return {parts[0], parts[1], parts[2]};
  }

  Tensor queries_and_keys(const Tensor& fused) const {
    return fused.narrow(1, 0, (heads_ + kv_heads_) * spec_.head_size);
  }

  // Part 0 is the queries, and 1 the keys.
  Tensor columns_of(size_t part, const Tensor& fused) const {
    return queries_and_keys(fused).split_with_sizes({heads_ * spec_.head_size, kv_heads_ * spec_.head_size}, 1)[part];
  }

  // The kernels scale scores by one over the root of the head size, so any other scale goes into the queries.
  kernels::Rope rope(const Context& context, const Params& params) const {
    const MicroBatch::Turns& turns = context.batch.ropes[spec_.rope];
    kernels::Rope rope{.heads = heads_,
                       .kv_heads = kv_heads_,
                       .cos = turns.cos,
                       .sin = turns.sin,
                       .unturned = spec_.head_size - 2 * turns.cos.size(1),
                       .query_scale = spec_.scale ? *spec_.scale * std::sqrt(spec_.head_size) : 1,
                       .query_scales = turns.query_scales,
                       .value_epsilon = spec_.value_epsilon};
    if (!q_norm_ || spec_.norms_span_heads) return rope;
    rope.q_norm = params[q_norm_->weight].value;
    rope.k_norm = params[k_norm_.value_or(*q_norm_).weight].value;
    rope.norm = {.epsilon = q_norm_->epsilon, .weight_offset = q_norm_->weight_offset};
    return rope;
  }

  // Also the gate [T,H*D] after its sigmoid, if there is one.
  std::pair<Qkv, Tensor> project(const Context& context, const Params& params, const Tensor& input, Tape& tape) const {
    const int64_t gates = spec_.is_gated ? heads_ * spec_.head_size : 0;
    Tensor fused = input.new_empty({input.size(0), gates + (heads_ + 2 * kv_heads_) * spec_.head_size}), gate;
    inputs_.forward(context, params, input, context.batch.dropout_keys, tape, fused.narrow(1, 0, inputs_.outputs()));
    if (spec_.is_gated) {
      gate = sigmoid_of(fused.narrow(1, 0, gates)).to(fused.scalar_type());
      fused = copy_of(fused.slice(1, gates));
    }
    Qkv qkv = heads_of(fused);
    if (has_keys_as_values()) qkv.v.copy_(qkv.k);
    if ((q_norm_ || spec_.value_epsilon) && tape.keeps(Keep::everything)) {
      tape.offer(kBeforeNorms, copy_of(spec_.value_epsilon ? fused : queries_and_keys(fused)), Keep::everything);
    }
    for (size_t part = 0; part < spanning_norms_.size(); ++part) {
      spanning_norms_[part].forward(context, params, columns_of(part, fused));
    }
    context.kernels.rope(fused, rope(context, params));
    return {qkv, gate};
  }

  // The gradients of attention's output and of the gate before its sigmoid s, whose derivative is s (1 - s).
  std::pair<Tensor, Tensor> output_backward(const Context& context, const Params& params, const Tensor& grad,
                                            Tape& tape) const {
    const Tensor& keys = context.batch.dropout_keys;
    const Tensor gate = tape.take(kGate);
    Tensor product = gated(tape.take(kAttended), gate);
    const Inner inner{.values = output_.take_inner(tape), .grad = output_.inner_gradient(context, params, grad, keys)};
    output_.add_weight_gradients(context, params, grad, product, keys, inner);
    if (!gate.defined()) product.reset();
    const Tensor grad_product = output_.input_gradient(context, params, grad, keys, {}, inner.grad);
    if (!gate.defined()) return {grad_product, {}};
    product.mul_(grad_product);
    grad_product.mul_(gate);
    return {grad_product, product.mul_(gate.neg_().add_(1))};
  }

  // The adjoint of `project`, up to the gradient of the projected queries, keys and values.
  Tensor unproject(const Context& context, const Params& params, const Qkv& grads, Tape& tape) const {
    const auto grad_of = [&](const std::optional<NormParams>& norm) {
      return norm && !spec_.norms_span_heads ? params[norm->weight].grad : Tensor();
    };
    const Tensor before = tape.take(kBeforeNorms);
    Tensor fused =
        context.kernels.rope_backward(grads, rope(context, params), before, grad_of(q_norm_), grad_of(k_norm_));
    for (size_t part = 0; part < spanning_norms_.size(); ++part) {
      spanning_norms_[part].backward(context, params, columns_of(part, fused), columns_of(part, before));
    }
    if (!has_keys_as_values()) return fused;
    const Qkv projected = heads_of(fused);
    projected.k.add_(projected.v);
    return queries_and_keys(fused);
  }

  // A borrower leaves the gradients of the keys and values for their lender, which comes last and frees them.
  void settle_shared_gradients(Carried& carried, Qkv& grads) const {
    Carried::Keys& shared = carried.keys.at(*spec_.shared_keys);
    const at::ScalarType type = grads.k.scalar_type();
    const auto add = [&](Tensor& sum, const Tensor& grad) {
      sum = sum.defined() ? sum.add_(grad) : grad.to(kernels::wide(type)).contiguous();
    };
    add(shared.grad_k, grads.k);
    add(shared.grad_v, grads.v);
    if (borrows()) {
      grads.k = grads.v = grads.q.narrow(1, 0, 0);
    } else {
      grads = {grads.q, shared.grad_k.to(type), shared.grad_v.to(type)};
      carried.keys.erase(*spec_.shared_keys);
    }
  }

  AttentionSpec spec_;
  int64_t heads_, kv_heads_;  // that this rank projects
  Linear inputs_, output_;
  std::optional<NormParams> q_norm_, k_norm_;
  std::optional<ParamId> sinks_;
  std::vector<SplitNorm> spanning_norms_;  // the same two, where they span the heads
};

}  // namespace

std::unique_ptr<Op> make_op(const AttentionSpec& spec, const AttentionSpec::Params& params) {
  return std::make_unique<Attention>(spec, params);
}

}  // namespace longhaul::nn
