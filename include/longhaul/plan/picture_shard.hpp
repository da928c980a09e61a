#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "longhaul/plan/picture.hpp"
#include "longhaul/plan/token_shard.hpp"

// The sequence and tensor ranks that share a micro-batch are peers. They take its pictures' tiles in consecutive runs
// of about equal work, and then send each token that the tower has made to the peer that holds it.
namespace longhaul {

// One rank's part in that.
struct PictureShard {
  struct Tile {
    size_t picture = 0;
    int64_t index = 0;
    uint64_t dropout_key = 0;
  };

  // What it encodes; nothing after the first stage.
  std::vector<Picture> pictures;
  std::vector<Tile> tiles;
  bool drops = false;

  std::vector<int64_t> sent;    // of the tokens that it makes, peer after peer
  std::vector<int64_t> places;  // of those that it gets, in its tensor rank's slice of the tokens; peer after peer
  std::vector<int64_t> sent_counts, received_counts;  // by peer

  PatchSource source;
  mutable std::vector<std::shared_ptr<const Patches>> decoded;

  // Asks the source once for each picture.
  const Patches& patches(size_t picture) const;

  // The tiles in runs of at most so many patches, or of one tile.
  std::vector<std::span<const Tile>> batches(int64_t most_patches) const;
};

inline int peer_count(const Mesh& mesh) { return mesh.sequence_size() * mesh.size(Axis::tensor); }

// The shard of `rank`, with its pictures and its positions for M-RoPE. `shard_of` gives any rank's without them.
// `row_keys` are as for shard_tokens.
TokenShard shard_with_pictures(const std::vector<Row>& rows, const Mesh& mesh, int rank,
                               const std::function<TokenShard(int rank)>& shard_of, const PatchSource& source,
                               const std::vector<uint64_t>& row_keys = {});

// Those for which the rank will ask its PatchSource, in that order.
std::vector<Picture> pictures_of_rank(const std::vector<Row>& micro_batch, const Mesh& mesh, int rank);

}  // namespace longhaul
