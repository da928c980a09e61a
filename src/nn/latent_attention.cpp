#include <ATen/ops/cat.h>

#include <cmath>
#include <utility>

#include "longhaul/nn/linear.hpp"
#include "longhaul/nn/norm.hpp"
#include "longhaul/nn/op.hpp"

namespace longhaul::nn {
namespace {

using kernels::Qkv;

// Latent attention for this tensor rank's heads. It expands the latents into ordinary heads of one size, so that every
// attention core and kernel serves. A query or key is [turned | plain | zeros], with the turned channels in the order
// that the RoPE kernel pairs, and a value is [value | zeros].
class LatentAttention final : public Op {
 public:
  LatentAttention(LatentAttentionSpec spec, const LatentAttentionSpec::Params& params)
      : spec_(std::move(spec)),
        heads_(params.heads),
        query_latent_(params.query_latent),
        key_latent_(params.key_latent),
        queries_(params.queries),
        keys_and_values_(params.keys_and_values),
        output_(params.output) {}

  Tensor forward(const Context& context, const Params& params, const Tensor& input, Tape& tape) const override {
    const Tensor fused = input.new_zeros({input.size(0), 3 * heads_ * spec_.padded_size()});
    const Qkv qkv = heads_of(fused);
    project_queries(context, params, input, qkv, tape);
    project_keys_and_values(context, params, input, qkv, tape);
    context.kernels.rope(fused, rope(context));

    AttentionSaved core{.result = {tape.read(kOut), tape.read(kLogSumExp)}};
    const Tensor attended = context.attention.forward(qkv, {}, core);
    tape.offer(kOut, core.result.out, Keep::attention);
    tape.offer(kLogSumExp, core.result.lse, Keep::attention);
    tape.offer(kQueries, core.qkv.q, Keep::everything);
    tape.offer(kKeys, core.qkv.k, Keep::everything);
    tape.offer(kValues, core.qkv.v, Keep::everything);
    tape.offer(kAttended, attended, Keep::everything);
    return output_.forward(context, params, values_in(attended).contiguous().flatten(1), context.batch.dropout_keys,
                           tape);
  }

  Tensor backward(const Context& context, const Params& params, const Tensor& grad, const Tensor& input,
                  Tape& tape) const override {
    Tensor grad_attended = output_backward(context, params, grad, tape);
    Qkv grads = context.attention.backward(
        grad_attended, {},
        {{tape.take(kQueries), tape.take(kKeys), tape.take(kValues)}, {tape.take(kOut), tape.take(kLogSumExp)}});
    grad_attended.reset();
    grads = heads_of(context.kernels.rope_backward(grads, rope(context), {}, {}, {}));
    const Tensor grad_input = queries_backward(context, params, grads, input, tape);
    return grad_input.add_(keys_and_values_backward(context, params, grads, input, tape));
  }

 private:
  enum Slot : size_t { kOut, kLogSumExp, kQueries, kKeys, kValues, kAttended, kQueryLatent, kKeyLatent };

  struct Latent {
    explicit Latent(const LatentAttentionSpec::Params::Latent& params)
        : projection(params.projection), norm(params.norm) {}

    Linear projection;
    Norm norm;
  };

  Qkv heads_of(const Tensor& fused) const {
    const std::vector<Tensor> parts = fused.unflatten(1, {3 * heads_, spec_.padded_size()}).chunk(3, 1);
    return {parts[0], parts[1], parts[2]};
  }

  // Of padded heads.
  Tensor turned_in(const Tensor& heads) const { return heads.narrow(2, 0, spec_.turned_size).unflatten(2, {2, -1}); }
  Tensor plain_in(const Tensor& heads) const { return heads.narrow(2, spec_.turned_size, spec_.plain_size); }
  Tensor values_in(const Tensor& heads) const { return heads.narrow(2, 0, spec_.value_size); }

  // Projected channels [...,turned_size] as [...,2,turned_size/2]: the first of each pair, and the second.
  Tensor pairs_of(const Tensor& channels) const {
    return spec_.turns_neighbours ? channels.unflatten(-1, {-1, 2}).mT() : channels.unflatten(-1, {2, -1});
  }

  // A projection's [T,heads*size] as each head's plain channels, and its others.
  std::pair<Tensor, Tensor> parts_of(const Tensor& projected) const {
    const Tensor heads = projected.unflatten(1, {heads_, projected.size(1) / heads_});
    return {heads.narrow(2, 0, spec_.plain_size), heads.slice(2, spec_.plain_size)};
  }

  kernels::Rope rope(const Context& context) const {
    const MicroBatch::Turns& turns = context.batch.ropes.front();
    return {.heads = heads_,
            .kv_heads = heads_,
            .cos = turns.cos,
            .sin = turns.sin,
            .unturned = spec_.padded_size() - spec_.turned_size,
            .query_scale = spec_.scale * std::sqrt(spec_.padded_size())};
  }

  void project_queries(const Context& context, const Params& params, const Tensor& input, const Qkv& qkv,
                       Tape& tape) const {
    const Tensor& keys = context.batch.dropout_keys;
    Tensor source = input;
    if (query_latent_) {
      source = query_latent_->projection.forward(context, params, input, keys, tape);
      tape.offer(kQueryLatent, source, Keep::everything);
      source = query_latent_->norm.forward(context, params, source).normed;
    }
    const auto [plain, turned] = parts_of(queries_.forward(context, params, source, keys, tape));
    plain_in(qkv.q).copy_(plain);
    turned_in(qkv.q).copy_(pairs_of(turned));
  }

  void project_keys_and_values(const Context& context, const Params& params, const Tensor& input, const Qkv& qkv,
                               Tape& tape) const {
    const Tensor& keys = context.batch.dropout_keys;
    const Tensor projected = key_latent_.projection.forward(context, params, input, keys, tape);
    const Tensor latent = projected.slice(1, 0, -spec_.turned_size).clone(at::MemoryFormat::Contiguous);
    tape.offer(kKeyLatent, latent, Keep::everything);
    turned_in(qkv.k).copy_(pairs_of(projected.slice(1, -spec_.turned_size)).unsqueeze(1));
    const auto [plain, values] = parts_of(keys_and_values_.forward(
        context, params, key_latent_.norm.forward(context, params, latent).normed, keys, tape));
    plain_in(qkv.k).copy_(plain);
    values_in(qkv.v).copy_(values);
  }

  // Adds to a projection's weight gradients, and returns its input's.
  static Tensor linear_backward(const Context& context, const Params& params, const Linear& linear, const Tensor& grad,
                                const Tensor& input, Tape& tape) {
    return linear.backward(context, params, grad, input, context.batch.dropout_keys, tape);
  }

  // The same through the norm before it.
  static Tensor expansion_backward(const Context& context, const Params& params, const Norm& norm, const Linear& linear,
                                   const Tensor& grad, const Tensor& latent, Tape& tape) {
    const Tensor normed = norm.forward(context, params, latent).normed;
    return norm.backward(context, params, linear_backward(context, params, linear, grad, normed, tape), latent);
  }

  Tensor output_backward(const Context& context, const Params& params, const Tensor& grad, Tape& tape) const {
    const Tensor grad_values =
        linear_backward(context, params, output_, grad, values_in(tape.take(kAttended)).contiguous().flatten(1), tape);
    Tensor padded = grad.new_zeros({grad.size(0), heads_, spec_.padded_size()});
    values_in(padded).copy_(grad_values.unflatten(1, {heads_, spec_.value_size}));
    return padded;
  }

  Tensor queries_backward(const Context& context, const Params& params, const Qkv& grads, const Tensor& input,
                          Tape& tape) const {
    const Tensor grad = input.new_empty({input.size(0), queries_.outputs()});
    const auto [plain, turned] = parts_of(grad);
    plain.copy_(plain_in(grads.q));
    pairs_of(turned).copy_(turned_in(grads.q));
    if (!query_latent_) return linear_backward(context, params, queries_, grad, input, tape);
    const Tensor grad_latent =
        expansion_backward(context, params, query_latent_->norm, queries_, grad, tape.take(kQueryLatent), tape);
    return linear_backward(context, params, query_latent_->projection, grad_latent, input, tape);
  }

  Tensor keys_and_values_backward(const Context& context, const Params& params, const Qkv& grads, const Tensor& input,
                                  Tape& tape) const {
    const Tensor grad = input.new_empty({input.size(0), keys_and_values_.outputs()});
    const auto [plain, values] = parts_of(grad);
    plain.copy_(plain_in(grads.k));
    values.copy_(values_in(grads.v));
    const Tensor grad_turned = input.new_empty({input.size(0), spec_.turned_size});
    pairs_of(grad_turned).copy_(turned_in(grads.k).sum(1, false, kernels::wide(input.scalar_type())));
    const Tensor grad_latent =
        expansion_backward(context, params, key_latent_.norm, keys_and_values_, grad, tape.take(kKeyLatent), tape);
    return linear_backward(context, params, key_latent_.projection, at::cat({grad_latent, grad_turned}, 1), input,
                           tape);
  }

  LatentAttentionSpec spec_;
  int64_t heads_;  // of this rank
  std::optional<Latent> query_latent_;
  Latent key_latent_;
  Linear queries_, keys_and_values_, output_;
};

}  // namespace

std::unique_ptr<Op> make_op(const LatentAttentionSpec& spec, const LatentAttentionSpec::Params& params) {
  return std::make_unique<LatentAttention>(spec, params);
}

}  // namespace longhaul::nn
