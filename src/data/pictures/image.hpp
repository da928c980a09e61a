#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "longhaul/data/record.hpp"

namespace longhaul::data::pictures {

// Pillow's limit, so that whatever transformers loads is loaded here.
constexpr int64_t kMostPixels = 178'956'970;

struct Size {
  int64_t width = 0, height = 0;

  int64_t pixels() const { return width * height; }
  bool operator==(const Size&) const = default;
};

struct Image {
  explicit Image(Size extent) : size(extent), levels(3 * extent.pixels()) {}

  uint8_t* row(int64_t y) { return levels.data() + 3 * y * size.width; }
  const uint8_t* row(int64_t y) const { return levels.data() + 3 * y * size.width; }

  Size size;
  std::vector<uint8_t> levels;  // [height, width, 3]: red, green, blue
};

// A fault of the picture itself, which trying again would not mend.
class BadPicture : public BadRecord {
 public:
  using BadRecord::BadRecord;
};

template <class... Parts>
[[noreturn]] void broken(const Parts&... parts) {
  throw BadPicture("a picture is broken", str(parts...));
}

}  // namespace longhaul::data::pictures
