#include "longhaul/parallel/ulysses.hpp"

namespace longhaul::parallel {

using at::Tensor;

namespace {

// Blocks [U,T/U,heads,D] side by side along their heads, contiguous.
Tensor pack(const std::vector<Tensor>& blocks, std::vector<int64_t>& heads) {
  int64_t total = 0;
  for (const Tensor& block : blocks) total += heads.emplace_back(block.size(2));
  const Tensor& first = blocks.front();
  if (blocks.size() == 1) return first.contiguous();
  Tensor packed = first.new_empty({first.size(0), first.size(1), total, first.size(3)});
  const std::vector<Tensor> places = packed.split_with_sizes(heads, 2);
  for (size_t index = 0; index < blocks.size(); ++index) places[index].copy_(blocks[index]);
  return packed;
}

// The gradients of the other ranks' sinks stay zero here, and are summed over the ranks like any other.
nn::AttentionOptions for_own_heads(nn::AttentionOptions options, const comm::Group& group) {
  for (Tensor* values : {&options.sinks, &options.grad_sinks}) {
    if (values->defined()) *values = values->chunk(group.size())[group.rank()];
  }
  return options;
}

}  // namespace

Tensor Ulysses::trade(const Tensor& sent) {
  Tensor received = sent.new_empty(sent.sizes());
  group_.all_to_all(received, sent).wait();
  return received;
}

std::vector<Tensor> Ulysses::to_heads(const std::vector<Tensor>& tensors) {
  std::vector<Tensor> blocks = tensors;
  for (Tensor& block : blocks) block = block.unflatten(1, {group_.size(), -1}).transpose(0, 1);
  std::vector<int64_t> heads;
  const Tensor received = trade(pack(blocks, heads));
  return received.flatten(0, 1).split_with_sizes(heads, 1);
}

std::vector<Tensor> Ulysses::to_tokens(const std::vector<Tensor>& tensors) {
  std::vector<Tensor> blocks = tensors;
  for (Tensor& block : blocks) block = block.unflatten(0, {group_.size(), -1});
  std::vector<int64_t> heads;
  const Tensor received = trade(pack(blocks, heads));
  blocks = received.split_with_sizes(heads, 2);
  for (Tensor& block : blocks) block = block.transpose(0, 1).contiguous().flatten(1, 2);
  return blocks;
}

Tensor Ulysses::forward(const kernels::Qkv& qkv, const nn::AttentionOptions& options, nn::AttentionSaved& saved) {
  const std::vector<Tensor> own = to_heads({qkv.q, qkv.k, qkv.v});
  return to_tokens({inner_->forward({own[0], own[1], own[2]}, for_own_heads(options, group_), saved)})[0];
}

kernels::Qkv Ulysses::backward(const Tensor& grad_out, const nn::AttentionOptions& options,
                               const nn::AttentionSaved& saved) {
  const kernels::Qkv own = inner_->backward(to_heads({grad_out})[0], for_own_heads(options, group_), saved);
  const std::vector<Tensor> grads = to_tokens({own.q, own.k, own.v});
  return {grads[0], grads[1], grads[2]};
}

}  // namespace longhaul::parallel
