#include <ATen/TensorOperators.h>

#include <algorithm>
#include <cmath>

#include "longhaul/kernels/reference.hpp"

#include "kernels/attention_tiles.hpp"

namespace longhaul::kernels {
namespace {

constexpr int64_t kScoresPerTile = 1 << 25, kTallestTile = 512;

std::vector<Tile> small_tiles(const Qkv& qkv, const AttentionMask& mask) {
  return cut_into_tiles(mask, [&](const Tile& span) {
    return std::clamp<int64_t>(kScoresPerTile / (qkv.q.size(1) * span.keys), 1, kTallestTile);
  });
}

// One tile, with the query heads that share a key head stacked: q is [K, H/K * queries, D], k and v are [K,keys,D].
struct Grouped {
  Grouped(const Tile& tile, const Qkv& qkv)
      : heads(qkv.q.size(1)),
        kv_heads(qkv.k.size(1)),
        scale(1 / std::sqrt(qkv.q.size(2))),
        q(group(qkv.q)),
        k(group(qkv.k)),
        v(group(qkv.v)),
        scores(q.bmm(k.mT()).mul_(scale)) {
    if (tile.causal) scores.view({heads, tile.queries, tile.keys}).add_(tile.bias(scores.options()));
  }

  Tensor group(const Tensor& tensor) const {
    return tensor.transpose(0, 1).to(wide(tensor.scalar_type())).reshape({kv_heads, -1, tensor.size(2)});
  }
  Tensor ungroup(const Tensor& tensor) const { return tensor.view({heads, -1, tensor.size(2)}).transpose(0, 1); }

  int64_t heads, kv_heads;
  double scale;
  Tensor q, k, v, scores;
};

Attended forward(const Tile& tile, const Qkv& qkv) {
  const Grouped block(tile, qkv);
  const Tensor lse = block.scores.logsumexp(2, true);
  return {block.ungroup(block.scores.sub_(lse).exp_().bmm(block.v)), lse.view({block.heads, -1})};
}

Qkv backward(const Tile& tile, const Tensor& grad_out, const Qkv& qkv, const Attended& result) {
  const Grouped block(tile, qkv);
  const Tensor grad = block.group(grad_out), mean = (grad * block.group(result.out)).sum(2, true);
  const Tensor probabilities = block.scores.sub_(result.lse.reshape({block.kv_heads, -1, 1})).exp_();
  const Tensor grad_scores = grad.bmm(block.v.mT()).sub_(mean).mul_(probabilities).mul_(block.scale);
  return {block.ungroup(grad_scores.bmm(block.k)), grad_scores.mT().bmm(block.q).transpose(0, 1),
          probabilities.mT().bmm(grad).transpose(0, 1)};
}

}  // namespace

Attended ReferenceKernels::attention(const Qkv& qkv, const AttentionMask& mask) const {
  return attend_tiles(small_tiles(qkv, mask), qkv, forward);
}

Qkv ReferenceKernels::attention_backward(const Tensor& grad_out, const Qkv& qkv, const Attended& result,
                                         const AttentionMask& mask) const {
  return attend_tiles_backward(small_tiles(qkv, mask), grad_out, qkv, result, backward);
}

}  // namespace longhaul::kernels
