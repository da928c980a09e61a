#include <ATen/ops/constant_pad_nd.h>

#include <numeric>
#include <utility>

#include "longhaul/base/arithmetic.hpp"
#include "longhaul/parallel/delta_net.hpp"

namespace longhaul::parallel {
namespace {

using at::Tensor;
using kernels::DeltaTokens;
using nn::DeltaNetLayer;

// A matrix whose columns are some parts side by side, each with a number of columns for every key head.
class HeadColumns {
 public:
  HeadColumns(std::vector<int64_t> widths, int64_t key_heads, int64_t ranks)
      : widths_(std::move(widths)),
        width_(std::accumulate(widths_.begin(), widths_.end(), int64_t{0})),
        all_(key_heads),
        own_(divide_up(key_heads, ranks)),
        ranks_(ranks) {}

  // From [rows,columns] to [ranks,rows,a rank's columns].
  Tensor deal(const Tensor& whole) const {
    Tensor dealt = whole.new_empty({ranks_, whole.size(0), own_ * width_});
    for_each_part(whole, dealt, [&](const Tensor& part, const Tensor& shares, int64_t missing) {
      shares.copy_((missing > 0 ? at::constant_pad_nd(part, {0, missing}) : part).unflatten(1, {ranks_, -1}));
    });
    return dealt;
  }

  Tensor collect(const Tensor& dealt) const {
    Tensor whole = dealt.new_empty({dealt.size(1), all_ * width_});
    for_each_part(whole, dealt, [&](const Tensor& part, const Tensor& shares, int64_t missing) {
      missing > 0 ? part.copy_(shares.flatten(1).narrow(1, 0, part.size(1)))
                  : part.unflatten(1, {ranks_, -1}).copy_(shares);
    });
    return whole;
  }

 private:
  // visit(part [rows,columns], the ranks' shares of it [rows,ranks,columns], the columns of padding)
  template <class Visit>
  void for_each_part(const Tensor& whole, const Tensor& dealt, Visit visit) const {
    int64_t first = 0;
    for (const int64_t width : widths_) {
      visit(whole.narrow(1, all_ * first, all_ * width), dealt.narrow(2, own_ * first, own_ * width).transpose(0, 1),
            (own_ * ranks_ - all_) * width);
      first += width;
    }
  }

  std::vector<int64_t> widths_;
  int64_t width_, all_, own_, ranks_;
};

class UlyssesDeltaNet final : public nn::DeltaNetCore {
 public:
  UlyssesDeltaNet(comm::Group& group, std::unique_ptr<nn::DeltaNetCore> inner)
      : group_(group), inner_(std::move(inner)) {}

  DeltaTokens place(const DeltaNetLayer& layer, DeltaTokens tokens) override {
    Tensor qkv = to_heads(std::move(tokens.qkv), qkv_columns(layer));
    Tensor gates = by_gates(to_heads(tokens.gates.flatten(1), gate_columns(layer)));
    return inner_->place(own_part(layer), {std::move(qkv), std::move(gates)});
  }

  Tensor forward(const DeltaNetLayer& layer, const DeltaTokens& placed, nn::DeltaNetLinks& links) override {
    return to_tokens(inner_->forward(own_part(layer), placed, links), output_columns(layer));
  }

  DeltaTokens backward(const DeltaNetLayer& layer, Tensor grad_out, DeltaTokens placed,
                       const nn::DeltaNetLinks& links) override {
    DeltaNetLayer own = own_part(layer);
    Tensor grad_taps;  // as dealt
    if (layer.grad_taps.defined()) {
      grad_taps = own.taps.new_zeros({group_.size(), own.taps.size(0), own.taps.size(1)});
      own.grad_taps = grad_taps[group_.rank()];
    }
    grad_out = to_heads(std::move(grad_out), output_columns(layer));
    DeltaTokens grads = inner_->backward(own, std::move(grad_out), std::move(placed), links);
    if (grad_taps.defined()) layer.grad_taps.add_(qkv_columns(layer).collect(grad_taps));
    return {to_tokens(std::move(grads.qkv), qkv_columns(layer)),
            by_gates(to_tokens(grads.gates.flatten(1), gate_columns(layer)))};
  }

 private:
  static Tensor by_gates(const Tensor& columns) { return columns.unflatten(1, {-1, kernels::kDeltaGates}); }

  HeadColumns columns(const DeltaNetLayer& layer, std::vector<int64_t> widths) const {
    return {std::move(widths), layer.heads.key_heads, group_.size()};
  }
  HeadColumns qkv_columns(const DeltaNetLayer& layer) const {
    const kernels::DeltaHeads& heads = layer.heads;
    return columns(layer, {heads.key_size, heads.key_size, heads.group() * heads.value_size});
  }
  HeadColumns gate_columns(const DeltaNetLayer& layer) const {
    return columns(layer, {layer.heads.group() * kernels::kDeltaGates});
  }
  HeadColumns output_columns(const DeltaNetLayer& layer) const {
    return columns(layer, {layer.heads.group() * layer.heads.value_size});
  }

  DeltaNetLayer own_part(const DeltaNetLayer& layer) const {
    kernels::DeltaHeads heads = layer.heads;
    heads.key_heads = divide_up(heads.key_heads, group_.size());
    heads.value_heads = heads.key_heads * layer.heads.group();
    return {.heads = heads, .taps = qkv_columns(layer).deal(layer.taps)[group_.rank()]};
  }

  Tensor trade(const Tensor& sent) {
    Tensor received = sent.new_empty(sent.sizes());
    group_.all_to_all(received, sent).wait();
    return received;
  }

  // Each lets go of a tensor before it makes the next but one.
  Tensor to_heads(Tensor tokens, const HeadColumns& layout) {
    tokens = layout.deal(tokens);
    return trade(tokens).flatten(0, 1);
  }
  Tensor to_tokens(Tensor heads, const HeadColumns& layout) {
    heads = trade(heads.unflatten(0, {group_.size(), -1}));
    return layout.collect(heads);
  }

  comm::Group& group_;
  std::unique_ptr<nn::DeltaNetCore> inner_;
};

}  // namespace

std::unique_ptr<nn::DeltaNetCore> ulysses_delta_net(comm::Group& ulysses, std::unique_ptr<nn::DeltaNetCore> inner) {
  return std::make_unique<UlyssesDeltaNet>(ulysses, std::move(inner));
}

}  // namespace longhaul::parallel
