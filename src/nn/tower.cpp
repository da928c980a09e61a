#include "longhaul/nn/tower.hpp"

#include <ATen/TensorOperators.h>

#include <optional>
#include <utility>

#include "longhaul/nn/linear.hpp"

namespace longhaul::nn {
namespace {

using kernels::Gelu;

// torch.nn.LayerNorm, fused with the residual addition before it. Its output is never kept: it is cheap to redo.
class LayerNorm {
 public:
  explicit LayerNorm(const LayerNormParams& params) : held_(params) {}

  int64_t size() const { return held_.size; }

  kernels::Normed forward(const Context& context, const Params& params, const Tensor& input,
                          const Tensor& branch = {}) const {
    return context.kernels.add_layer_norm(input, branch, params[held_.weight].value, params[held_.bias].value,
                                          held_.epsilon);
  }

  Tensor backward(const Context& context, const Params& params, const Tensor& grad_normed, const Tensor& sum,
                  const Tensor& grad_residual = {}) const {
    const Param& weight = params[held_.weight];
    return context.kernels.layer_norm_backward(grad_normed, grad_residual, sum, weight.value, held_.epsilon,
                                               weight.grad, params[held_.bias].grad);
  }

 private:
  LayerNormParams held_;
};

// down(GELU(raised)), backward. Returns the gradient of `raised`, which it spoils.
Tensor gelu_and_product_backward(const Context& context, const Params& params, const Linear& down, Gelu gelu,
                                 const Tensor& grad, const Tensor& raised, const Tensor& keys, Tape& tape) {
  const Inner inner{.values = down.take_inner(tape), .grad = down.inner_gradient(context, params, grad, keys)};
  Tensor grad_raised = down.input_gradient(context, params, grad, keys, {}, inner.grad);
  context.kernels.gelu_backward(grad_raised, raised, gelu);
  down.add_weight_gradients(context, params, grad, raised, keys, inner);
  return grad_raised;
}

// The patches' projection, plus their positions.
class Stem final : public TowerStep {
 public:
  Stem(const TowerSpec& tower, const TowerParams& params, at::ScalarType type)
      : projection_(params.projection),
        positions_(params.positions),
        frames_(tower.frames),
        aligners_(tower.aligners.size()),
        type_(type) {}

  void forward(const Context& context, const Params& params, TowerFlow& flow, Tape& /*tape*/) const override {
    const TileBatch& batch = flow.batch;
    const Tensor sum = projection_.forward(context, params, batch.pixels(frames_, type_), {}).to(kernels::wide(type_));
    for (int64_t tap = 0; tap < batch.table_rows.size(0); ++tap) {
      sum.addcmul_(params[positions_].value.index_select(0, batch.table_rows[tap]), batch.table_weights[tap]);
    }
    flow.hidden = sum.to(type_);
    flow.ends.resize(aligners_);
  }

  void backward(const Context& context, const Params& params, TowerFlow& flow, Tape& /*tape*/) const override {
    const TileBatch& batch = flow.batch;
    const Tensor grad = std::exchange(flow.hidden, {}), &grad_table = params[positions_].grad;
    projection_.add_weight_gradients(context, params, grad, batch.pixels(frames_, type_), {});
    for (int64_t tap = 0; grad_table.defined() && tap < batch.table_rows.size(0); ++tap) {
      context.kernels.embedding_backward(grad * batch.table_weights[tap], batch.table_rows[tap], grad_table);
    }
  }

 private:
  Linear projection_;
  ParamId positions_;
  int64_t frames_;
  size_t aligners_;
  at::ScalarType type_;
};

class EncoderBlock final : public TowerStep {
 public:
  EncoderBlock(const TowerSpec& tower, const TowerParams::Block& params, int64_t index)
      : attention_norm_(params.attention_norm),
        mlp_norm_(params.mlp_norm),
        inputs_(params.inputs),
        output_(params.output),
        up_(params.up),
        down_(params.down),
        heads_(tower.heads),
        head_size_(tower.head_size()),
        gelu_(tower.exact_gelu ? Gelu::exact : Gelu::tanh) {
    for (size_t aligner = 0; aligner < tower.aligners.size(); ++aligner) {
      if (tower.aligners[aligner].block == index) aligner_ = aligner;
    }
  }

  void forward(const Context& context, const Params& params, TowerFlow& flow, Tape& tape) const override {
    tape.offer(kInput, flow.hidden, Keep::input);
    const auto [middle, raised] = raise(context, params, flow.batch, std::exchange(flow.hidden, {}), tape);
    flow.hidden =
        down_.forward(context, params, context.kernels.gelu(raised, gelu_), flow.batch.patch_keys, tape).add_(middle);
    if (aligner_) flow.ends[*aligner_] = flow.hidden;
  }

  void backward(const Context& context, const Params& params, TowerFlow& flow, Tape& tape) const override {
    const Tensor input = tape.take(kInput), &keys = flow.batch.patch_keys;
    if (!tape.keeps(Keep::everything)) {
      tape.keep_everything();
      raise(context, params, flow.batch, input, tape);
    }
    Tensor& grad = flow.hidden;
    if (aligner_) grad.add_(std::exchange(flow.ends[*aligner_], {}));
    // Through a norm and the projection after it, and around both.
    const auto leave = [&](const LayerNorm& norm, const Linear& linear, const Tensor& grad_out, const Tensor& stream) {
      const Inner inner{.values = linear.take_inner(tape),
                        .grad = linear.inner_gradient(context, params, grad_out, keys)};
      linear.add_weight_gradients(context, params, grad_out, norm.forward(context, params, stream).normed, keys, inner);
      grad = norm.backward(context, params, linear.input_gradient(context, params, grad_out, keys, {}, inner.grad),
                           stream, grad);
    };
    leave(mlp_norm_, up_,
          gelu_and_product_backward(context, params, down_, gelu_, grad, tape.take(kRaised), keys, tape),
          tape.take(kMiddle));
    leave(attention_norm_, inputs_, attention_backward(context, params, flow.batch, grad, tape), input);
  }

 private:
  enum Slot : size_t { kInput, kAttended, kLogSums, kQkv, kMiddle, kRaised };

  kernels::Rope rope_of(const TileBatch& batch) const {
    return {.heads = heads_,
            .kv_heads = heads_,
            .cos = batch.cos,
            .sin = batch.sin,
            .unturned = head_size_ - 2 * batch.cos.size(1)};
  }

  kernels::Qkv heads_in(const Tensor& qkv) const {
    const Tensor kinds = qkv.view({-1, 3, heads_, head_size_});
    return {.q = kinds.select(1, 0), .k = kinds.select(1, 1), .v = kinds.select(1, 2)};
  }

  static kernels::AttentionMask mask_of(const TileBatch& batch) {
    return {.queries = batch.tiles, .keys = batch.tiles, .causal = false};
  }

  // All that the backward pass needs: the stream after attention, and the input of the GELU.
  std::pair<Tensor, Tensor> raise(const Context& context, const Params& params, const TileBatch& batch,
                                  const Tensor& input, Tape& tape) const {
    const Tensor branch =
        output_.forward(context, params, attend(context, params, batch, input, tape), batch.patch_keys, tape);
    const kernels::Normed middle = mlp_norm_.forward(context, params, input, branch);
    const Tensor raised = up_.forward(context, params, middle.normed, batch.patch_keys, tape);
    tape.offer(kMiddle, middle.sum, Keep::everything);
    tape.offer(kRaised, raised, Keep::everything);
    return {middle.sum, raised};
  }

  Tensor attend(const Context& context, const Params& params, const TileBatch& batch, const Tensor& input,
                Tape& tape) const {
    const Tensor qkv = inputs_.forward(context, params, attention_norm_.forward(context, params, input).normed,
                                       batch.patch_keys, tape);
    if (batch.cos.size(1) > 0) context.kernels.rope(qkv, rope_of(batch));
    tape.offer(kQkv, qkv, Keep::everything);
    if (const Tensor kept = tape.read(kAttended); kept.defined()) return kept.flatten(1);
    const kernels::Attended attended = context.kernels.attention(heads_in(qkv), mask_of(batch));
    tape.offer(kAttended, attended.out, Keep::attention);
    tape.offer(kLogSums, attended.lse, Keep::attention);
    return attended.out.flatten(1);
  }

  // From the gradient of the output's projection to that of the inputs'.
  Tensor attention_backward(const Context& context, const Params& params, const TileBatch& batch, const Tensor& grad,
                            Tape& tape) const {
    const kernels::Attended attended{.out = tape.take(kAttended), .lse = tape.take(kLogSums)};
    const Tensor grad_out =
        output_.backward(context, params, grad, attended.out.flatten(1), batch.patch_keys, tape).view_as(attended.out);
    const kernels::Qkv grads =
        context.kernels.attention_backward(grad_out, heads_in(tape.take(kQkv)), attended, mask_of(batch));
    return context.kernels.rope_backward(grads, rope_of(batch), {}, {}, {});
  }

  LayerNorm attention_norm_, mlp_norm_;
  Linear inputs_, output_, up_, down_;
  int64_t heads_, head_size_;
  Gelu gelu_;
  std::optional<size_t> aligner_;  // that takes its output
};

class LastNorm final : public TowerStep {
 public:
  explicit LastNorm(const LayerNormParams& params) : norm_(params) {}

  void forward(const Context& context, const Params& params, TowerFlow& flow, Tape& tape) const override {
    tape.offer(0, flow.hidden, Keep::input);
    flow.hidden = norm_.forward(context, params, flow.hidden).normed;
  }

  void backward(const Context& context, const Params& params, TowerFlow& flow, Tape& tape) const override {
    flow.hidden = norm_.backward(context, params, flow.hidden, tape.take(0));
  }

 private:
  LayerNorm norm_;
};

class Aligner final : public TowerStep {
 public:
  Aligner(const TowerSpec& tower, const TowerParams& params, size_t index)
      : norm_(params.aligners[index].norm),
        inner_(params.aligners[index].inner),
        output_(params.aligners[index].output),
        index_(index),
        joined_width_(tower.width * tower.token_patches()),
        ends_encoder_(!tower.aligners[index].block),
        encoder_trains_(params.first_trained < params.first_aligner_unit) {}

  void forward(const Context& context, const Params& params, TowerFlow& flow, Tape& tape) const override {
    const Tensor input = std::exchange(input_of(flow), {}), &keys = flow.batch.token_keys;
    tape.offer(kInput, input, Keep::input);
    Tensor hidden = joined(context, params, input);
    if (inner_) {
      hidden = inner_->forward(context, params, hidden, keys, tape);
      tape.offer(kRaised, hidden, Keep::input);
      hidden = context.kernels.gelu(hidden, Gelu::exact);
    }
    flow.ends[index_] = output_.forward(context, params, hidden, keys, tape);
  }

  void backward(const Context& context, const Params& params, TowerFlow& flow, Tape& tape) const override {
    const Tensor input = tape.take(kInput), &keys = flow.batch.token_keys;
    Tensor grad = std::exchange(flow.ends[index_], {});
    if (inner_)
      grad = gelu_and_product_backward(context, params, output_, Gelu::exact, grad, tape.take(kRaised), keys, tape);
    const Linear& first = inner_ ? *inner_ : output_;
    const Inner inner{.values = first.take_inner(tape), .grad = first.inner_gradient(context, params, grad, keys)};
    first.add_weight_gradients(context, params, grad, joined(context, params, input), keys, inner);
    if (!norm_ && !encoder_trains_) return;
    grad = first.input_gradient(context, params, grad, keys, {}, inner.grad);
    if (norm_) grad = norm_->backward(context, params, grad.view({-1, norm_->size()}), input.view({-1, norm_->size()}));
    if (encoder_trains_) input_of(flow) = grad.view_as(input);
  }

 private:
  enum Slot : size_t { kInput, kRaised };

  Tensor& input_of(TowerFlow& flow) const { return ends_encoder_ ? flow.hidden : flow.ends[index_]; }

  // Each token's patches side by side, after any norm.
  Tensor joined(const Context& context, const Params& params, const Tensor& input) const {
    const Tensor normed = norm_ ? norm_->forward(context, params, input.view({-1, norm_->size()})).normed : input;
    return normed.view({-1, joined_width_});
  }

  std::optional<LayerNorm> norm_;
  std::optional<Linear> inner_;
  Linear output_;
  size_t index_;
  int64_t joined_width_;
  bool ends_encoder_, encoder_trains_;
};

}  // namespace

std::vector<std::unique_ptr<TowerStep>> tower_steps(const TowerSpec& tower, const TowerParams& params,
                                                    at::ScalarType type) {
  std::vector<std::unique_ptr<TowerStep>> steps;
  steps.push_back(std::make_unique<Stem>(tower, params, type));
  for (int64_t index = 0; index < std::ssize(params.blocks); ++index) {
    steps.push_back(std::make_unique<EncoderBlock>(tower, params.blocks[index], index));
  }
  if (params.last_norm) steps.push_back(std::make_unique<LastNorm>(*params.last_norm));
  for (size_t index = 0; index < params.aligners.size(); ++index) {
    steps.push_back(std::make_unique<Aligner>(tower, params, index));
  }
  return steps;
}

void PictureTokens::insert(size_t aligner, const Tensor& hidden) {
  if (!places.defined() || aligner >= made.size()) return;
  const Tensor rows = std::exchange(made[aligner], {});
  if (aligner == 0) {
    hidden.index_copy_(0, places, rows);
  } else {
    hidden.index_add_(0, places, rows);
  }
}

void PictureTokens::take_gradient(size_t aligner, const Tensor& grad) {
  if (!places.defined() || aligner >= made.size()) return;
  made[aligner] = grad.index_select(0, places);
  if (aligner == 0) grad.index_fill_(0, places, 0);
}

}  // namespace longhaul::nn
