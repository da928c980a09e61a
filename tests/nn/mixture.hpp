#pragma once

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/TensorOperators.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/randn.h>
#include <ATen/ops/silu.h>
#include <gmock/gmock.h>

#include <cmath>
#include <map>

#include "longhaul/base/hash.hpp"
#include "longhaul/nn/block.hpp"
#include "longhaul/nn/delta_net_core.hpp"
#include "longhaul/nn/experts_core.hpp"

// A block with experts beside a plain formulation under autograd, in float64, in which every expert sees every token.
namespace longhaul::nn::test {

constexpr int64_t kHidden = 6, kExperts = 8, kChosen = 3, kWidth = 5;

inline NormSpec norm_named(const std::string& module) { return {.module = module, .size = kHidden, .epsilon = 1e-2}; }

inline MlpSpec mlp_named(const std::string& module) {
  return {.inputs = {{.module = module + ".gate_proj", .outputs = 7, .inputs = kHidden},
                     {.module = module + ".up_proj", .outputs = 7, .inputs = kHidden}},
          .output = {.module = module + ".down_proj", .outputs = kHidden, .inputs = 7}};
}

inline ExpertsSpec plain_experts() {
  return {.module = "experts",
          .gate_up_module = "experts.gate_up_proj",
          .down_module = "experts.down_proj",
          .count = kExperts,
          .chosen = kChosen,
          .width = kWidth,
          .hidden_size = kHidden,
          .router = {.logits = {.module = "router", .outputs = kExperts, .inputs = kHidden}}};
}

inline ExpertsSpec with_gated_shared_expert(ExpertsSpec spec) {
  spec.shared = mlp_named("shared");
  spec.shared_gate = {.module = "shared_gate", .outputs = 1, .inputs = kHidden};
  return spec;
}

inline BlockSpec block_of(const ExpertsSpec& spec) {
  return {.sublayers = {{.before = norm_named("before"), .op = spec}}};
}

struct Setting {
  Tuning tuning;
  std::vector<int32_t> documents{9, 1, 23};  // a token of padding follows them
  Keep keep = Keep::everything;
  int64_t tile_tokens = 7;
  bool only_labelled = false;
  double coefficient = 0;
  const ExpertsCore* core = nullptr;
  std::function<void(const std::string& name, const Tensor& values)> adjust = [](const auto&, const auto&) {};
};

class Mixture {
 public:
  Mixture(const kernels::Device& device, BlockSpec block, Setting how)
      : spec_(std::move(block)),
        how_(std::move(how)),
        shard_(shard_of(how_.documents)),
        batch_(shard_, {}, device, at::kDouble),
        attention_(device, shard_.spans),
        delta_net_(device, shard_.spans),
        context_{.kernels = device.kernels(),
                 .split = split_,
                 .attention = attention_,
                 .delta_net = delta_net_,
                 .batch = batch_,
                 .carried = carried_,
                 .mlp_tile_tokens = how_.tile_tokens,
                 .only_labelled = how_.only_labelled,
                 .experts = how_.core,
                 .router_tally = &tally} {
    const ExpertRank place = how_.core != nullptr ? how_.core->place() : ExpertRank{};
    UnitBuilder builder(unit_, {}, how_.tuning, place);
    block_.emplace(spec_, spec_.declare(builder));
    for (const ParamSpec& param : unit_.params) add_param(param);

    const int64_t tokens = std::ssize(shard_.tokens);
    input = random("input" + std::to_string(place.rank), {tokens, kHidden});
    read_ = input.new_zeros({tokens, 1});
    how_.only_labelled ? read_.index_fill_(0, batch_.labelled, 1) : read_.narrow(0, 0, tokens - 1).fill_(1);
    grad_ = random("grad" + std::to_string(place.rank), input.sizes()) * read_;
    std::vector<int64_t> documents;
    for (size_t span = 0; span < shard_.spans.size(); ++span) {
      documents.insert(documents.end(), shard_.spans[span], static_cast<int64_t>(span));
    }
    tally = {.loads = input.new_zeros({1, kExperts}),
             .coefficient = how_.coefficient,
             .token_weight = 0.1,
             .loss = input.new_zeros({}),
             .documents = upload_indices(device, documents),
             .padding = std::ssize(how_.documents)};
  }

  void forward() { output = block_->forward(context_, params, input, how_.keep, tapes); }
  void backward() { grad_input = block_->backward(context_, params, grad_, std::move(tapes)); }

  // `sum` adds a gradient of the experts over the expert ranks.
  void expect_as_autograd(const std::function<void(const Tensor&)>& sum = [](const Tensor&) {}) {
    forward();
    backward();
    const Tensor leaf = input.clone().requires_grad_(), wanted = plain_block(leaf);
    ((wanted * grad_).sum() + how_.coefficient * balancing_loss_).backward();
    EXPECT_TRUE(close(output * read_, wanted * read_));
    EXPECT_TRUE(close(grad_input, leaf.grad()));
    EXPECT_TRUE(tally.loads[0].equal(loads_));
    EXPECT_TRUE(close(tally.loss, balancing_loss_ * (how_.coefficient != 0 ? 1 : 0)));
    for (size_t id = 0; id < params.size(); ++id) {
      int64_t row = 0;
      for (const Part& part : unit_.params[id].parts) {
        if (!unit_.params[id].trains) continue;
        const Tensor& whole = leaves_.at(part.tensor.name).grad();
        if (unit_.params[id].owners == Owners::experts) sum(whole);
        EXPECT_TRUE(close(params[id].grad.narrow(0, row, part.box.rows), whole.narrow(0, part.box.row, part.box.rows)))
            << part.tensor.name;
        row += part.box.rows;
      }
    }
  }

  Params params;
  Tapes tapes;
  RouterTally tally;
  Tensor input, output, grad_input;

 private:
  static TokenShard shard_of(const std::vector<int32_t>& documents) {
    TokenShard shard{.spans = documents};
    for (const int32_t length : documents) shard.tokens.resize(shard.tokens.size() + length);
    for (int64_t token = 1; token < std::ssize(shard.tokens); token += 3) shard.labelled.push_back(token);
    shard.spans.push_back(1);
    shard.tokens.push_back(kPaddingToken);
    return shard;
  }

  static Tensor random(const std::string& name, at::IntArrayRef shape) {
    return at::randn(shape, at::detail::createCPUGenerator(hash64(name)), at::kDouble);
  }

  static bool close(const Tensor& got, const Tensor& wanted) { return got.allclose(wanted, 1e-9, 1e-9); }

  void add_param(const ParamSpec& param) {
    const Tensor value = at::randn(param.shape(), at::kDouble);
    params.push_back({.value = value, .grad = param.trains ? value.new_zeros(value.sizes()) : Tensor()});
    int64_t row = 0;
    for (const Part& part : param.parts) {
      const Tensor whole = random(part.tensor.name, part.tensor.shape);
      how_.adjust(part.tensor.name, whole);
      value.narrow(0, row, part.box.rows).copy_(whole.narrow(0, part.box.row, part.box.rows));
      leaves_[part.tensor.name] = whole.requires_grad_(param.trains);
      row += part.box.rows;
    }
  }

  Tensor normed(const Tensor& x, const std::string& weight, double epsilon) const {
    return x / (x.square().mean(1, true) + epsilon).sqrt() * leaves_.at(weight);
  }
  Tensor normed(const Tensor& x, const std::optional<NormSpec>& norm) const {
    return norm ? normed(x, norm->module + ".weight", norm->epsilon) : x;
  }

  // Of one of the `stacked` matrices of a module.
  Tensor linear(const LinearSpec& spec, const Tensor& x, int64_t stacked = 1, int64_t index = 0) const {
    const auto part = [&](std::string_view ending) {
      return leaves_.at(spec.module + std::string(ending)).chunk(stacked)[index];
    };
    Tensor weight = part(".weight");
    if (leaves_.contains(spec.module + std::string(kLoraUp))) {
      weight = weight + part(kLoraUp).mm(part(kLoraDown)) * how_.tuning.scale();
    }
    return at::linear(x, weight, spec.bias ? part(".bias") : Tensor());
  }

  static Tensor activated(const Tensor& gate, const Tensor& up, Activation activation) {
    if (activation == Activation::clamped) {
      return (up.clamp(-7, 7) + 1) * gate.clamp_max(7) * (1.702 * gate.clamp_max(7)).sigmoid();
    }
    return (activation == Activation::gelu ? at::gelu(gate, "tanh") : at::silu(gate)) * up;
  }

  Tensor plain_op(const MlpSpec& mlp, const Tensor& x) const {
    return linear(mlp.output, activated(linear(mlp.inputs[0], x), linear(mlp.inputs[1], x), mlp.activation));
  }

  // 1 at each row's `count` best values, and at the first of equals.
  static Tensor best(const Tensor& values, int64_t count) {
    Tensor chosen = values.new_zeros(values.sizes());
    for (; count > 0; --count) chosen.scatter_(1, values.masked_fill(chosen.gt(0), -INFINITY).argmax(1, true), 1);
    return chosen;
  }

  Tensor plain_weights(const RouterSpec& router, int64_t count, Tensor x) {
    if (!router.input_scale.empty()) x = normed(x, router.input_scale, router.epsilon) / std::sqrt(kHidden);
    const Tensor logits = linear(router.logits, x);
    const Tensor scores = router.scores == RouterSpec::Scores::softmax ? logits.softmax(1) : logits.sigmoid();
    Tensor merits = router.correction.empty() ? scores.detach() : scores.detach() + leaves_.at(router.correction);
    if (router.groups > 1) {
      const Tensor grouped = merits.reshape({-1, kExperts / router.groups});
      const Tensor kept = best((grouped * best(grouped, 2)).sum(1).view({-1, router.groups}), router.kept_groups);
      merits = grouped.masked_fill(kept.view({-1, 1}).eq(0), -INFINITY).view(scores.sizes());
    }
    const Tensor chosen = best(merits, count);
    loads_ = chosen.slice(0, 0, -1).sum(0);
    balancing_loss_ = x.new_zeros({});
    int64_t first = 0;
    for (const int32_t length : how_.documents) {
      const Tensor probabilities = (scores / scores.sum(1, true)).narrow(0, first, length);
      const Tensor loss = kExperts * (chosen.narrow(0, first, length).mean(0) * probabilities.mean(0)).sum();
      balancing_loss_ = balancing_loss_ + loss * length * tally.token_weight;
      first += length;
    }
    Tensor weights = scores * chosen;
    if (router.normalizes) weights = weights / weights.sum(1, true);
    return (router.expert_scales.empty() ? weights : weights * leaves_.at(router.expert_scales)) * router.scale;
  }

  Tensor plain_op(const ExpertsSpec& spec, const Tensor& given) {
    const Tensor weights = plain_weights(spec.router, spec.chosen, given), x = normed(given, spec.norm);
    Tensor sum = spec.shared ? plain_op(*spec.shared, x) : x * 0;
    if (spec.shared_gate) sum = sum * linear(*spec.shared_gate, x).sigmoid();
    for (int64_t expert = 0; expert < kExperts; ++expert) {
      const std::vector<Tensor> half = linear(spec.gate_up(), x, kExperts, expert).chunk(2, 1);
      const Tensor result = linear(spec.down(), activated(half[0], half[1], spec.activation), kExperts, expert);
      sum = sum + result * weights.narrow(1, expert, 1);
    }
    return sum;
  }

  Tensor plain_block(const Tensor& x) {
    Tensor term;
    for (const SublayerSpec& sublayer : spec_.sublayers) {
      const Tensor read = normed(x, sublayer.before);
      const auto* mlp = std::get_if<MlpSpec>(&sublayer.op);
      const Tensor own = mlp != nullptr ? plain_op(*mlp, read) : plain_op(std::get<ExpertsSpec>(sublayer.op), read);
      const Tensor scaled = normed(own, sublayer.after) * sublayer.scale;
      term = sublayer.joined ? normed(term + scaled, sublayer.joined) : scaled;
    }
    return x + term;
  }

  BlockSpec spec_;  // one sublayer, or two that are joined
  Setting how_;
  TokenShard shard_;
  MicroBatch batch_;
  TensorSplit split_;
  LocalAttention attention_;
  LocalDeltaNet delta_net_;
  Carried carried_;
  Context context_;
  UnitSpec unit_;
  std::optional<Block> block_;
  std::map<std::string, Tensor> leaves_;
  Tensor read_;  // [T,1]: 1 at the tokens whose output counts
  Tensor grad_, loads_, balancing_loss_;
};

}  // namespace longhaul::nn::test
