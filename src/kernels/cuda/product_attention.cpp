#include "kernels/cuda/product_attention.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "longhaul/base/arithmetic.hpp"

#include "kernels/cuda/attention_calls.hpp"
#include "kernels/cuda/call.hpp"
#include "kernels/cuda/float_product.hpp"

namespace longhaul::kernels::nvidia {
namespace {

// Some queries' heads that share one key head. A row is one head of one query, counted query by query.
struct Band {
  int64_t kv_head = 0, group = 0;
  Tokens queries;
  std::vector<Tokens> keys;  // all that any of the queries sees, a tile's worth each

  Tensor heads_of(const Tensor& heads) const { return queries.of(heads).narrow(1, kv_head * group, group); }
  Tensor rows_of(const Tensor& heads) const { return heads_of(heads).contiguous().flatten(0, 1); }
  void put_rows(const Tensor& rows, const Tensor& heads) const {
    heads_of(heads).copy_(rows.unflatten(0, {-1, group}));
  }
  Tensor keys_of(const Tensor& heads, const Tokens& tile) const { return tile.of(heads).select(1, kv_head); }
};

class Tiling {
 public:
  Tiling(const Gpu& gpu, const Call& call, const Qkv& qkv, const AttentionMask& mask)
      : call_(call),
        queries_(qkv.q.size(0)),
        kv_heads_(qkv.k.size(1)),
        group_(qkv.q.size(1) / kv_heads_),
        head_size_(qkv.q.size(2)),
        height_(std::clamp<int64_t>(gpu.score_tile_side / group_, 1, queries_)),
        width_(std::min(gpu.score_tile_side, qkv.k.size(0))),
        stride_(round_up(width_, kScorePadding)),
        on_host_{.query_offsets = mask.queries.offsets.data(),
                 .key_offsets = mask.keys.offsets.data(),
                 .spans = std::ssize(mask.queries.offsets) - 1,
                 .causal = mask.causal,
                 .window = mask.window},
        on_device_(on_host_) {
    on_device_.query_offsets = call.typed<int32_t>(mask.queries.device_offsets, on_host_.spans + 1);
    on_device_.key_offsets = call.typed<int32_t>(mask.keys.device_offsets, on_host_.spans + 1);
  }

  std::vector<Band> bands() const {
    std::vector<Band> result;
    for (int64_t first = 0; first < queries_; first += height_) {
      Band band{.group = group_, .queries = {first, std::min(height_, queries_ - first)}};
      const int64_t end = on_host_.seen_by(first + band.queries.count - 1).end;
      for (int64_t key = on_host_.seen_by(first).begin; key < end; key += width_) {
        band.keys.push_back({key, std::min(width_, end - key)});
      }
      for (; band.kv_head < kv_heads_; ++band.kv_head) result.push_back(band);
    }
    return result;
  }

  // Room for any tile's scores, and for its weights.
  Tensor floats() const { return call_.empty_floats({height_ * group_, stride_}); }
  Tensor values() const { return call_.empty({height_ * group_, stride_}); }

  // The part of such room that one tile uses.
  static Tensor used(const Tensor& room, const Band& band, const Tokens& keys) {
    return room.narrow(0, 0, band.queries.count * band.group).narrow(1, 0, keys.count);
  }

  ScoreTile tile(const Band& band, const Tokens& keys, const Tensor& scores, const Tensor& weights,
                 const Tensor& lse) const {
    return {.element = call_.element(),
            .mask = on_device_,
            .queries = queries_,
            .first_query = band.queries.begin,
            .first_key = keys.begin,
            .rows = static_cast<int>(band.queries.count * group_),
            .keys = static_cast<int>(keys.count),
            .stride = static_cast<int>(stride_),
            .group = static_cast<int>(group_),
            .head_size = static_cast<int>(head_size_),
            .scale = static_cast<float>(1 / std::sqrt(head_size_)),
            .scores = scores.data_ptr<float>(),
            .weights = weights.data_ptr(),
            .log_sum_exp = call_.typed<float>(lse, kv_heads_ * group_ * queries_) + band.kv_head * group_ * queries_};
  }

 private:
  const Call& call_;
  int64_t queries_, kv_heads_, group_, head_size_;
  int64_t height_, width_, stride_;  // a tile's most queries and keys, and the latter padded
  SpanMask on_host_, on_device_;
};

}  // namespace

Attended attend_by_products(const Gpu& gpu, const Qkv& qkv, const AttentionMask& mask) {
  const Call call(gpu, "attention", qkv.q);
  const Tiling tiling(gpu, call, qkv, mask);
  Attended result{call.empty(qkv.q.sizes()), call.empty_floats({qkv.q.size(1), qkv.q.size(0)})};
  result.lse.fill_(-std::numeric_limits<double>::infinity());
  const Tensor score_room = tiling.floats(), weight_room = tiling.values();
  for (const Band& band : tiling.bands()) {
    const Tensor q = band.rows_of(qkv.q), out = q.new_zeros(q.sizes(), at::kFloat);
    for (const Tokens& keys : band.keys) {
      const Tensor scores = Tiling::used(score_room, band, keys), weights = Tiling::used(weight_room, band, keys);
      multiply_into_floats(scores, q, band.keys_of(qkv.k, keys).t(), false);
      call.run(WeighScores{.tile = tiling.tile(band, keys, scores, weights, result.lse), .out = out.data_ptr<float>()});
      multiply_into_floats(out, weights, band.keys_of(qkv.v, keys), true);
    }
    band.put_rows(out, result.out);
  }
  return result;
}

Qkv attend_by_products_backward(const Gpu& gpu, const Tensor& grad_out, const Qkv& qkv, const Attended& result,
                                const AttentionMask& mask) {
  const Call call(gpu, "attention_backward", qkv.q);
  const Tiling tiling(gpu, call, qkv, mask);
  const Qkv grads{call.empty(qkv.q.sizes()), qkv.k.new_zeros(qkv.k.sizes(), at::kFloat),
                  qkv.v.new_zeros(qkv.v.sizes(), at::kFloat)};
  const Tensor score_room = tiling.floats(), grad_weight_room = tiling.floats();
  const Tensor weight_room = tiling.values(), grad_score_room = tiling.values(), lse = result.lse.contiguous();
  for (const Band& band : tiling.bands()) {
    const Tensor q = band.rows_of(qkv.q), grad = band.rows_of(grad_out), out = band.rows_of(result.out);
    const Tensor grad_q = q.new_zeros(q.sizes(), at::kFloat);
    for (const Tokens& keys : band.keys) {
      const auto used = [&](const Tensor& room) { return Tiling::used(room, band, keys); };
      const Tensor scores = used(score_room), weights = used(weight_room), k = band.keys_of(qkv.k, keys);
      const Tensor grad_weights = used(grad_weight_room), grad_scores = used(grad_score_room);
      multiply_into_floats(scores, q, k.t(), false);
      multiply_into_floats(grad_weights, grad, band.keys_of(qkv.v, keys).t(), false);
      call.run(WeighScoresBackward{.tile = tiling.tile(band, keys, scores, weights, lse),
                                   .out = call.values(out, q.numel()),
                                   .grad_out = call.values(grad, q.numel()),
                                   .grad_weights = grad_weights.data_ptr<float>(),
                                   .grad_scores = grad_scores.data_ptr()});
      multiply_into_floats(grad_q, grad_scores, k, true);
      multiply_into_floats(band.keys_of(grads.k, keys), grad_scores.t(), q, true);
      multiply_into_floats(band.keys_of(grads.v, keys), weights.t(), grad, true);
    }
    band.put_rows(grad_q, grads.q);
  }
  return {grads.q, grads.k.to(qkv.k.scalar_type()), grads.v.to(qkv.v.scalar_type())};
}

}  // namespace longhaul::kernels::nvidia
