#include "kernels/attention_tiles.hpp"

#include <ATen/ops/full.h>

#include <algorithm>
#include <limits>

namespace longhaul::kernels {
namespace {

Tensor queries_of(const Tensor& tensor, const Tile& tile, int64_t dimension = 0) {
  return tensor.narrow(dimension, tile.first_query, tile.queries);
}

Tensor keys_of(const Tensor& tensor, const Tile& tile) { return tensor.narrow(0, tile.first_key, tile.keys); }

Qkv slice(const Qkv& qkv, const Tile& tile) {
  return {queries_of(qkv.q, tile), keys_of(qkv.k, tile), keys_of(qkv.v, tile)};
}

// The queries [begin, begin + count) of a span.
Tile part_of(const Tile& span, int64_t begin, int64_t count) {
  Tile tile = span;
  tile.first_query += begin;
  tile.queries = count;
  if (!span.causal) return tile;
  const int64_t own_key = span.keys - span.queries + begin;  // of the first of these queries
  const int64_t skipped = span.window > 0 ? std::max<int64_t>(0, own_key - span.window + 1) : 0;
  tile.first_key += skipped;
  tile.keys = own_key + count - skipped;
  if (tile.window >= tile.keys) tile.window = 0;
  return tile;
}

}  // namespace

Tensor Tile::bias(const at::TensorOptions& options) const {
  const Tensor hidden = at::full({queries, keys}, -std::numeric_limits<double>::infinity(), options);
  const Tensor result = hidden.triu(causal ? keys - queries + 1 : keys);
  return window > 0 ? result.add_(hidden.tril_(keys - queries - window)) : result;
}

std::vector<Tile> cut_into_tiles(const AttentionMask& mask, const TileHeight& height) {
  std::vector<Tile> tiles;
  const std::vector<int32_t>&queries = mask.queries.offsets, &keys = mask.keys.offsets;
  for (size_t index = 0; index + 1 < queries.size(); ++index) {
    Tile span{queries[index], queries[index + 1] - queries[index], keys[index], keys[index + 1] - keys[index],
              mask.causal};
    if (mask.causal && mask.window < span.keys) span.window = mask.window;
    const int64_t most = height(span);
    for (int64_t begin = 0; begin < span.queries; begin += most) {
      tiles.push_back(part_of(span, begin, std::min(most, span.queries - begin)));
    }
  }
  return tiles;
}

Attended attend_tiles(const std::vector<Tile>& tiles, const Qkv& qkv, const TileForward& forward) {
  const Tensor& q = qkv.q;
  Attended result{q.new_empty(q.sizes()), q.new_empty({q.size(1), q.size(0)}, wide(q.scalar_type()))};
  for (const Tile& tile : tiles) {
    const Attended part = forward(tile, slice(qkv, tile));
    queries_of(result.out, tile).copy_(part.out);
    queries_of(result.lse, tile, 1).copy_(part.lse);
  }
  return result;
}

Qkv attend_tiles_backward(const std::vector<Tile>& tiles, const Tensor& grad_out, const Qkv& qkv,
                          const Attended& result, const TileBackward& backward) {
  const at::ScalarType type = qkv.q.scalar_type();
  const Qkv grads{qkv.q.new_empty(qkv.q.sizes()), qkv.k.new_zeros(qkv.k.sizes(), wide(type)),
                  qkv.v.new_zeros(qkv.v.sizes(), wide(type))};
  for (const Tile& tile : tiles) {
    const Attended own{queries_of(result.out, tile), queries_of(result.lse, tile, 1)};
    const Qkv part = backward(tile, queries_of(grad_out, tile), slice(qkv, tile), own), into = slice(grads, tile);
    into.q.copy_(part.q);
    into.k.add_(part.k);
    into.v.add_(part.v);
  }
  return {grads.q, grads.k.to(type), grads.v.to(type)};
}

}  // namespace longhaul::kernels
