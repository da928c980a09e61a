#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace longhaul {

// Bytes that copies share.
class SharedBytes {
 public:
  SharedBytes() = default;
  explicit SharedBytes(std::string bytes);
  SharedBytes(std::shared_ptr<const void> owner, std::string_view view) : owner_(std::move(owner)), view_(view) {}

  std::string_view view() const { return view_; }
  bool operator==(const SharedBytes& other) const { return view_ == other.view_; }

 private:
  std::shared_ptr<const void> owner_;
  std::string_view view_;
};

// A picture among the tokens of a sample or a row. It holds no pixels.
//
// It is cut into tiles of equal size, and the tower's attention stays within a tile. A tile has one token for each
// block of merge x merge patches, row by row and with no other token between them.
struct Picture {
  std::string file;    // an absolute path, or empty
  SharedBytes held;    // if so, the JPEG, PNG or WebP that the data itself holds
  std::string record;  // its record's file and line, for messages
  uint64_t stamp = 0;  // a digest that changes with the picture, wherever it lies

  int32_t rows = 0, columns = 0;  // of one tile, in patches
  int32_t merge = 1;

  int32_t begin = 0, length = 0;     // its tokens, with the markers around and between the tiles
  std::vector<int32_t> tile_starts;  // each tile's first token, counted from `begin`

  int64_t end() const { return int64_t{begin} + length; }
  int64_t tiles() const { return std::ssize(tile_starts); }
  int64_t tile_patches() const { return int64_t{rows} * columns; }
  int64_t tile_tokens() const { return tile_patches() / (int64_t{merge} * merge); }

  // The tower's work: its products grow with the first, and its attention with the second.
  int64_t patches() const { return tiles() * tile_patches(); }
  int64_t squared_patches() const { return patches() * tile_patches(); }

  bool operator==(const Picture&) const = default;
};

// The pictures that lie wholly among the tokens [begin, end), for a sequence in which `begin` becomes `new_begin`.
std::vector<Picture> pictures_within(std::span<const Picture> pictures, int64_t begin, int64_t end,
                                     int64_t new_begin = 0);

// Of what the pictures show and where they stand, but of no path. Checkpoints keep it: it must never change.
uint64_t digest_of_pictures(std::span<const Picture> pictures);

// No pictures are no bytes. The bytes carry a checksum, and reading throws if they are damaged.
std::string pictures_to_bytes(std::span<const Picture> pictures);
std::vector<Picture> pictures_from_bytes(std::string_view bytes);

// A picture, decoded, resized and cut. Its tiles follow one another. PictureFormat gives a tile's order of patches.
struct Patches {
  std::vector<uint8_t> levels;            // [patches, 3, patch, patch]
  std::array<float, 3> scale{}, shift{};  // the tower's input is level * scale + shift, by channel
};

// It may wait for the decoding. A picture that cannot be read comes black: it never throws, and never communicates.
using PatchSource = std::function<std::shared_ptr<const Patches>(const Picture&)>;

}  // namespace longhaul
