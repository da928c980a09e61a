#include <algorithm>
#include <map>
#include <utility>

#include "longhaul/nn/context.hpp"
#include "longhaul/parallel/delta_net.hpp"

#include "parallel/whole_documents.hpp"

namespace longhaul::parallel {
namespace {

using at::Tensor;
using kernels::DeltaTokens;
using nn::DeltaNetLayer;

// A document runs up the ranks through their early chunks, and back down through their late ones. Its gradient runs up
// through the late ones, and down through the early ones. So the two differ only in the half that rises.
enum Direction : int64_t { kForward, kBackward };

// Tensors have a row for each chunk of a long document.
struct Halves {
  Halves(const Tensor& chunks, Direction direction)
      : rising(chunks.chunk(2)[direction]), falling(chunks.chunk(2)[1 - direction]) {}

  Tensor rising, falling;
};

// The micro-batch, for layers of one key size and one number of taps.
struct Plan {
  // A chunk's tokens take about as many bytes as its state and transition once they are as many as a key's channels.
  Plan(comm::Group& ring, const kernels::Device& device, const std::vector<int32_t>& all, int64_t key_size,
       int64_t past)
      : documents(ring, device, all, std::max(key_size, past)),
        spans(documents.spans(), device),
        chunks(documents.chunks(), device) {
    std::vector<int64_t> rows;
    for (int64_t chunk = 1; chunk <= chunks.count(); ++chunk) {
      for (int64_t back = past; back > 0; --back) rows.push_back(chunks.offsets[chunk] - back);
    }
    tails = nn::upload_indices(device, rows);
  }

  Tensor in_chunks(const Tensor& rows) const { return rows.narrow(0, 0, chunks.tokens()); }
  DeltaTokens in_chunks(const DeltaTokens& tokens) const { return {in_chunks(tokens.qkv), in_chunks(tokens.gates)}; }

  WholeDocuments documents;
  kernels::DeltaSpans spans, chunks;  // all of them, and the first alone: the chunks of long documents
  Tensor tails;                       // the last W-1 tokens of each of those
};

class RingDeltaNet final : public nn::DeltaNetCore {
 public:
  RingDeltaNet(comm::Group& ring, const kernels::Device& device, const std::vector<int32_t>& spans)
      : ring_(ring), device_(device), kernels_(device.kernels()), spans_(spans) {}

  DeltaTokens place(const DeltaNetLayer& layer, DeltaTokens tokens) override {
    const WholeDocuments& documents = plan_for(layer).documents;
    return {documents.gather(tokens.qkv), documents.gather(tokens.gates)};
  }

  Tensor forward(const DeltaNetLayer& layer, const DeltaTokens& placed, nn::DeltaNetLinks& links) override {
    const Plan& plan = plan_for(layer);
    const kernels::DeltaHeads& heads = layer.heads;
    const int64_t chunks = plan.chunks.count();
    if (chunks > 0) {
      const Tensor tails = placed.qkv.index_select(0, plan.tails);
      links.history = pass_on(tails.view({chunks, layer.taps.size(0) - 1, heads.channels()}), kForward);
    }
    DeltaTokens convolved{kernels_.convolve(placed.qkv, {layer.taps, links.history}, heads, plan.spans), placed.gates};
    Tensor states;
    if (chunks > 0) {
      const Entries entries = entries_of(plan, heads, convolved);
      states = entries.states;
      // Those of many documents could outweigh the tokens in every layer, so the backward pass finds them again.
      if (chunks == 2)
        links = {.history = links.history, .states = states.clone(), .transitions = entries.transitions.contiguous()};
    }
    const Tensor out = kernels_.delta_rule(convolved, heads, plan.spans, states);
    convolved = {};
    return plan.documents.scatter(out);
  }

  DeltaTokens backward(const DeltaNetLayer& layer, Tensor grad_out, DeltaTokens placed,
                       const nn::DeltaNetLinks& links) override {
    const Plan& plan = plan_for(layer);
    const kernels::DeltaHeads& heads = layer.heads;
    const bool has_chunks = plan.chunks.count() > 0;
    grad_out = plan.documents.gather(grad_out);
    const kernels::Convolution convolution{layer.taps, has_chunks ? links.history.clone() : Tensor()};
    DeltaTokens convolved{kernels_.convolve(placed.qkv, convolution, heads, plan.spans), placed.gates};
    Tensor states, grad_ends;
    if (has_chunks) {
      const Entries entries =
          links.states.defined() ? Entries{links.states, links.transitions} : entries_of(plan, heads, convolved);
      const Tensor own =
          kernels_.state_gradients(plan.in_chunks(grad_out), plan.in_chunks(convolved), heads, plan.chunks);
      states = entries.states;
      grad_ends = relay(entries.transitions.mT(), own, kBackward);
    }
    kernels_.delta_rule_backward(grad_out, convolved, heads, plan.spans, states, grad_ends);
    grad_out = states = grad_ends = Tensor();
    kernels_.convolve_backward(convolved.qkv, placed.qkv, convolution, heads, plan.spans, layer.grad_taps);
    convolved = {};
    if (has_chunks) placed.qkv.index_add_(0, plan.tails, pass_on(convolution.history, kBackward).flatten(0, 1));
    return {plan.documents.scatter(placed.qkv), plan.documents.scatter(placed.gates)};
  }

 private:
  // For each chunk: the state S that enters it, and the M by which M S + B leaves it.
  struct Entries {
    Tensor states, transitions;
  };

  // Begun as zeros beside the identity, a state ends as B beside M.
  Entries entries_of(const Plan& plan, const kernels::DeltaHeads& heads, const DeltaTokens& convolved) {
    const Tensor maps = convolved.gates.new_zeros(
        {plan.chunks.count(), heads.value_heads, heads.key_size, heads.value_size + heads.key_size});
    const Tensor transitions = maps.slice(3, heads.value_size);
    transitions.diagonal(0, 2, 3).fill_(1);
    kernels_.advance_states(plan.in_chunks(convolved), heads, plan.chunks, maps);
    return {relay(transitions, maps.slice(3, 0, heads.value_size).contiguous(), kForward), transitions};
  }

  const Plan& plan_for(const DeltaNetLayer& layer) {
    const int64_t key_size = layer.heads.key_size, past = layer.taps.size(0) - 1;
    return plans_.try_emplace({key_size, past}, ring_, device_, spans_, key_size, past).first->second;
  }

  bool is_first() const { return ring_.rank() == 0; }
  bool is_last() const { return ring_.rank() == ring_.size() - 1; }
  comm::Message above(const Tensor& tensor) const { return {ring_.rank() + 1, tensor}; }
  comm::Message below(const Tensor& tensor) const { return {ring_.rank() - 1, tensor}; }

  // Each chunk gets what the one before it in that direction gives, and the first gets zeros.
  Tensor pass_on(const Tensor& given, Direction direction) {
    Tensor received = given.new_zeros(given.sizes());
    const Halves out(given, direction), in(received, direction);
    std::vector<comm::Message> sends, receives;
    if (is_last()) {
      in.falling.copy_(out.rising);
    } else {
      sends.push_back(above(out.rising));
      receives.push_back(above(in.falling));
    }
    if (!is_first()) {
      sends.push_back(below(out.falling));
      receives.push_back(below(in.rising));
    }
    ring_.exchange(sends, receives).wait();
    return received;
  }

  // The state that enters each chunk, where M S + B leaves it. `offsets` are the B, and are overwritten.
  Tensor relay(const Tensor& transitions, const Tensor& offsets, Direction direction) {
    Tensor entering = offsets.new_zeros(offsets.sizes());
    const Halves factors(transitions, direction), in(entering, direction), out(offsets, direction);
    if (!is_first()) {
      ring_.exchange({}, {below(in.rising)}).wait();
      kernels_.add_products(out.rising.flatten(0, 1), factors.rising.flatten(0, 1), in.rising.flatten(0, 1));
    }
    if (is_last()) {
      in.falling.copy_(out.rising);
    } else {
      ring_.exchange({above(out.rising)}, {}).wait();
      ring_.exchange({}, {above(in.falling)}).wait();
    }
    if (!is_first()) {
      kernels_.add_products(out.falling.flatten(0, 1), factors.falling.flatten(0, 1), in.falling.flatten(0, 1));
      ring_.exchange({below(out.falling)}, {}).wait();
    }
    return entering;
  }

  comm::Group& ring_;
  const kernels::Device& device_;
  const kernels::Kernels& kernels_;
  std::vector<int32_t> spans_;
  std::map<std::pair<int64_t, int64_t>, Plan> plans_;
};

}  // namespace

std::unique_ptr<nn::DeltaNetCore> ring_delta_net(comm::Group& ring, const kernels::Device& device,
                                                 const std::vector<int32_t>& spans) {
  return std::make_unique<RingDeltaNet>(ring, device, spans);
}

}  // namespace longhaul::parallel
