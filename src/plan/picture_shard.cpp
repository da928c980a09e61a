#include "longhaul/plan/picture_shard.hpp"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "longhaul/base/random.hpp"

namespace longhaul {
namespace {

// A block's products take 24 width^2 operations a patch, and its attention 4 width for each patch of the tile. Towers
// are about 1,024 wide, so the two are even in a tile of so many patches.
constexpr double kPatchesOfEvenWork = 6 * 1024;

double work_of_tile(const Picture& picture) {
  const auto patches = static_cast<double>(picture.tile_patches());
  return patches * (1 + patches / kPatchesOfEvenWork);
}

// Where each document starts, and after them the row's end.
std::vector<int64_t> document_starts(const Row& row) {
  std::vector<int64_t> starts{0};
  for (const int32_t length : row.document_lengths) starts.push_back(starts.back() + length);
  return starts;
}

// A picture in the prompt of a pair stands there twice, and is encoded once. Returns where it stands first.
int64_t first_standing(const Row& row, const std::vector<int64_t>& starts, const Picture& picture) {
  if (row.pairs.empty()) return picture.begin;
  const auto document = std::ranges::upper_bound(starts, picture.begin) - starts.begin() - 1;
  const bool repeats = document % 2 == 1 && picture.end() <= starts[document] + row.pairs[document / 2].shared;
  return repeats ? picture.begin - row.document_lengths[document - 1] : picture.begin;
}

// A micro-batch's tiles, and who encodes them. The tokens that the tower makes of them are numbered in their order.
class Dealing {
 public:
  struct Tile {
    const Picture* picture = nullptr;
    size_t row = 0;
    int64_t index = 0;
    int peer = 0;
  };

  Dealing(const std::vector<Row>& rows, int peers) : first_made_(peers + 1) {
    int64_t made = 0;
    for (size_t row = 0; row < rows.size(); ++row) add_row(rows[row], row, made);
    double total = 0, before = 0;
    for (const Tile& tile : tiles_) total += work_of_tile(*tile.picture);
    for (Tile& tile : tiles_) {
      const double work = work_of_tile(*tile.picture);
      tile.peer = std::min(peers - 1, static_cast<int>((before + work / 2) / total * peers));
      first_made_[tile.peer + 1] += tile.picture->tile_tokens();
      before += work;
    }
    std::partial_sum(first_made_.begin(), first_made_.end(), first_made_.begin());
  }

  const std::vector<Tile>& tiles() const { return tiles_; }
  int64_t first_made(int peer) const { return first_made_[peer]; }

  // Of a slice of a shard: each picture token's number and its place in the slice, ascending.
  std::vector<std::pair<int64_t, int64_t>> wanted_by(const TokenShard& shard, int slice, int slices) const {
    std::vector<std::pair<int64_t, int64_t>> wanted;
    const int64_t count = std::ssize(shard.origins) / slices;
    for (int64_t place = 0; place < count; ++place) {
      const int64_t origin = shard.origins[slice * count + place];
      if (origin >= 0 && made_at_[origin] >= 0) wanted.emplace_back(made_at_[origin], place);
    }
    std::ranges::sort(wanted);
    return wanted;
  }

 private:
  void add_row(const Row& row, size_t row_index, int64_t& made) {
    made_at_.resize(made_at_.size() + row.tokens.size(), -1);
    const auto own = made_at_.end() - std::ssize(row.tokens);
    const std::vector<int64_t> starts = document_starts(row);
    for (const Picture& picture : row.pictures) {
      if (const int64_t first = first_standing(row, starts, picture); first != picture.begin) {
        std::copy_n(own + first, picture.length, own + picture.begin);
        continue;
      }
      for (int64_t index = 0; index < picture.tiles(); ++index) {
        const auto tokens = own + picture.begin + picture.tile_starts[index];
        std::iota(tokens, tokens + picture.tile_tokens(), made);
        made += picture.tile_tokens();
        tiles_.push_back({.picture = &picture, .row = row_index, .index = index});
      }
    }
  }

  std::vector<Tile> tiles_;
  std::vector<int64_t> made_at_;     // for each token of the rows: the tower's that replaces it, or -1
  std::vector<int64_t> first_made_;  // by peer, and then their count
};

void take_tiles(const Dealing& dealing, int peer, const std::vector<uint64_t>& row_keys, PictureShard& shard) {
  const Picture* latest = nullptr;
  for (const Dealing::Tile& tile : dealing.tiles()) {
    if (tile.peer != peer) continue;
    if (std::exchange(latest, tile.picture) != tile.picture) shard.pictures.push_back(*latest);
    const int64_t place = latest->begin + latest->tile_starts[tile.index];
    shard.tiles.push_back({.picture = shard.pictures.size() - 1,
                           .index = tile.index,
                           .dropout_key = row_keys.empty() ? 0 : random_bits(row_keys[tile.row], place)});
  }
  shard.drops = !row_keys.empty();
  shard.decoded.resize(shard.pictures.size());
}

// What M-RoPE adds to the position of each of the rows' tokens, along each axis. A tile that starts at position p has
// (p, p + row, p + column), and the text after it goes on from p plus the tile's longer side.
std::vector<std::array<int32_t, 3>> axis_shifts(const std::vector<Row>& rows) {
  std::vector<std::array<int32_t, 3>> shifts;
  for (const Row& row : rows) {
    const size_t origin = shifts.size();
    auto picture = row.pictures.begin();
    for (const int64_t end : document_starts(row)) {
      int32_t shift = 0;
      for (; picture != row.pictures.end() && picture->begin < end; ++picture) {
        const int32_t down = picture->rows / picture->merge, across = picture->columns / picture->merge;
        for (const int32_t start : picture->tile_starts) {
          shifts.resize(origin + picture->begin + start, {shift, shift, shift});
          for (int32_t token = 0; token < down * across; ++token) {
            shifts.push_back({shift - token, shift - token + token / across, shift - token + token % across});
          }
          shift += std::max(down, across) - down * across;
        }
      }
      shifts.resize(origin + end, {shift, shift, shift});
    }
  }
  return shifts;
}

void add_axis_positions(const std::vector<Row>& rows, TokenShard& shard) {
  const std::vector<std::array<int32_t, 3>> shifts = axis_shifts(rows);
  for (size_t token = 0; token < shard.origins.size(); ++token) {
    const int64_t origin = shard.origins[token];
    for (const int32_t shift : origin < 0 ? std::array<int32_t, 3>{} : shifts[origin]) {
      shard.axis_positions.push_back(shard.positions[token] + shift);
    }
  }
}

}  // namespace

const Patches& PictureShard::patches(size_t picture) const {
  if (!decoded[picture]) decoded[picture] = source(pictures[picture]);
  return *decoded[picture];
}

std::vector<std::span<const PictureShard::Tile>> PictureShard::batches(int64_t most_patches) const {
  std::vector<std::span<const Tile>> runs;
  int64_t filled = 0;
  for (const Tile& tile : tiles) {
    const int64_t size = pictures[tile.picture].tile_patches();
    if (runs.empty() || filled + size > most_patches) {
      runs.emplace_back(&tile, size_t{0});
      filled = 0;
    }
    runs.back() = {runs.back().data(), runs.back().size() + 1};
    filled += size;
  }
  return runs;
}

TokenShard shard_with_pictures(const std::vector<Row>& rows, const Mesh& mesh, int rank,
                               const std::function<TokenShard(int rank)>& shard_of, const PatchSource& source,
                               const std::vector<uint64_t>& row_keys) {
  const int peers = peer_count(mesh), own = rank % peers, slices = mesh.size(Axis::tensor);
  const Dealing dealing(rows, peers);
  TokenShard shard = shard_of(rank);
  PictureShard part{
      .sent_counts = std::vector<int64_t>(peers), .received_counts = std::vector<int64_t>(peers), .source = source};
  int maker = 0;
  for (const auto& [made, place] : dealing.wanted_by(shard, own % slices, slices)) {
    while (made >= dealing.first_made(maker + 1)) ++maker;
    part.places.push_back(place);
    ++part.received_counts[maker];
  }
  if (mesh.index(rank, Axis::pipeline) == 0) take_tiles(dealing, own, row_keys, part);
  TokenShard theirs;
  for (int peer = 0; peer < peers && !part.tiles.empty(); ++peer) {
    if (peer % slices == 0) theirs = shard_of(rank - own + peer);
    for (const auto& [made, place] : dealing.wanted_by(theirs, peer % slices, slices)) {
      if (made < dealing.first_made(own) || made >= dealing.first_made(own + 1)) continue;
      part.sent.push_back(made - dealing.first_made(own));
      ++part.sent_counts[peer];
    }
  }
  if (!dealing.tiles().empty()) add_axis_positions(rows, shard);
  shard.pictures = std::make_shared<const PictureShard>(std::move(part));
  return shard;
}

std::vector<Picture> pictures_of_rank(const std::vector<Row>& micro_batch, const Mesh& mesh, int rank) {
  if (mesh.index(rank, Axis::pipeline) > 0) return {};
  PictureShard part;
  take_tiles(Dealing(micro_batch, peer_count(mesh)), rank % peer_count(mesh), {}, part);
  return std::move(part.pictures);
}

}  // namespace longhaul
