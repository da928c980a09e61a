#pragma once

#include <optional>
#include <string_view>

#include "data/pictures/image.hpp"
#include "data/pictures/stored.hpp"

namespace longhaul::data::pictures {

enum class Codec { jpeg, png, webp };

constexpr const char *kUnknownCodec = "a picture is not a JPEG, PNG or WebP", *kUnknownCodecFix = "convert it to one";

std::optional<Codec> codec_of(std::string_view start);

struct Header {
  Codec codec{};
  Size size;            // as stored
  int orientation = 1;  // EXIF's; from 5 on, rows and columns change places

  Size upright() const { return orientation >= 5 ? Size{.width = size.height, .height = size.width} : size; }
};

// Reads no pixel, so it does not notice a file that is cut short. Refuses one above kMostPixels. Throws BadPicture.
Header read_header(const Stored& stored);

}  // namespace longhaul::data::pictures
