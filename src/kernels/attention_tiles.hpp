#pragma once

#include <functional>
#include <vector>

#include "longhaul/kernels/kernels.hpp"

// Attention over packed spans, for operators that know only one dense block.
namespace longhaul::kernels {

// Some queries of one span, with just the keys that any of them sees.
struct Tile {
  int64_t first_query = 0, queries = 0, first_key = 0, keys = 0;
  bool causal = false;
  int64_t window = 0;  // 0 where it hides nothing in this tile

  // [queries,keys]: 0 where the query sees the key, else -inf.
  Tensor bias(const at::TensorOptions& options) const;
};

// Given a whole span, the most queries that one tile of it may have.
using TileHeight = std::function<int64_t(const Tile& span)>;
std::vector<Tile> cut_into_tiles(const AttentionMask& mask, const TileHeight& height);

// These slice the arguments for each tile and assemble the results.
using TileForward = std::function<Attended(const Tile&, const Qkv&)>;
using TileBackward = std::function<Qkv(const Tile&, const Tensor& grad_out, const Qkv&, const Attended&)>;
Attended attend_tiles(const std::vector<Tile>& tiles, const Qkv& qkv, const TileForward& forward);
Qkv attend_tiles_backward(const std::vector<Tile>& tiles, const Tensor& grad_out, const Qkv& qkv,
                          const Attended& result, const TileBackward& backward);

}  // namespace longhaul::kernels
