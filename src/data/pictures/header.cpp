#include "data/pictures/header.hpp"

#include <libexif/exif-data.h>
#include <webp/decode.h>
#include <zlib.h>

#include <algorithm>
#include <memory>
#include <string>

// The libraries read a PNG's or WebP's metadata only on their way through its pixels, so the chunks are walked here.
namespace longhaul::data::pictures {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kExifStart = "Exif\0\0"sv;
constexpr int64_t kMostMetadataBytes = int64_t{1} << 16U;  // what a JPEG's segment holds, and all that libexif reads
constexpr int kMostChunks = 1 << 16;

struct Found {
  Size size;
  std::string exif, xmp;
};

const uint8_t* unsigned_bytes(std::string_view bytes) { return reinterpret_cast<const uint8_t*>(bytes.data()); }

int64_t big_endian(std::string_view bytes) {
  int64_t value = 0;
  for (const char byte : bytes) value = value * 256 + static_cast<uint8_t>(byte);
  return value;
}

std::string read_all(const Stored& stored, int64_t offset, int64_t count) {
  std::string bytes = stored.read(offset, count);
  if (std::ssize(bytes) < count) broken("it ends within its header");
  return bytes;
}

Found walk_jpeg(const Stored& stored) {
  constexpr int64_t kMarker = 0xFF, kStartOfScan = 0xDA, kApplication1 = 0xE1;
  constexpr std::string_view kFrameMarkers = "\xC0\xC1\xC2\xC3\xC5\xC6\xC7\xC9\xCA\xCB\xCD\xCE\xCF";
  Found found;
  int64_t at = 2;
  for (int chunk = 0; chunk < kMostChunks; ++chunk) {
    const std::string start = read_all(stored, at, 4);
    const int64_t kind = static_cast<uint8_t>(start[1]);
    const bool has_length = kind != 0 && kind != kMarker && (kind < 0xD0 || kind > 0xD9);
    if (static_cast<uint8_t>(start[0]) != kMarker || !has_length) {
      ++at;  // padding, or a marker that stands alone
      continue;
    }
    if (kind == kStartOfScan) break;
    const int64_t length = big_endian(start.substr(2));
    if (kFrameMarkers.find(start[1]) != std::string_view::npos) {
      const std::string sides = read_all(stored, at + 5, 4);
      found.size = {.width = big_endian(sides.substr(2)), .height = big_endian(sides.substr(0, 2))};
    } else if (kind == kApplication1) {
      std::string body = stored.read(at + 4, length - 2);
      if (body.starts_with("http://ns.adobe.com/xap/1.0/")) {
        found.xmp = std::move(body);
      } else if (found.exif.empty() && body.starts_with(kExifStart)) {
        found.exif = std::move(body);
      }
    }
    at += 2 + length;
  }
  return found;
}

// Some writers put it after the pixels, where its checksum tells it from them.
std::string exif_at_end_of_png(const Stored& stored) {
  const std::string end = stored.read(std::max<int64_t>(0, stored.size() - kMostMetadataBytes), kMostMetadataBytes);
  const size_t at = end.rfind("eXIf");
  if (at == std::string::npos || at < 4) return {};
  const size_t length = big_endian(end.substr(at - 4, 4));
  if (at + length + 8 > end.size()) return {};
  const auto checksum = static_cast<int64_t>(crc32_z(0, unsigned_bytes(end) + at, length + 4));
  return checksum == big_endian(end.substr(at + 4 + length, 4)) ? end.substr(at + 4, length) : "";
}

Found walk_png(const Stored& stored) {
  const std::string first = read_all(stored, 12, 12);
  if (!first.starts_with("IHDR")) broken("it has no IHDR chunk");
  Found found{.size = {.width = big_endian(first.substr(4, 4)), .height = big_endian(first.substr(8))}};
  int64_t at = 8;
  for (int chunk = 0; chunk < kMostChunks; ++chunk) {
    const std::string start = stored.read(at, 8);
    if (start.size() < 8 || start.ends_with("IDAT")) break;
    const int64_t length = big_endian(start.substr(0, 4));
    if (start.ends_with("eXIf")) found.exif = stored.read(at + 8, std::min(length, kMostMetadataBytes));
    if (start.ends_with("iTXt")) {
      std::string text = stored.read(at + 8, std::min(length, kMostMetadataBytes));
      if (text.starts_with("XML:com.adobe.xmp")) found.xmp = std::move(text);
    }
    at += length + 12;
  }
  if (found.exif.empty()) found.exif = exif_at_end_of_png(stored);
  return found;
}

Found walk_webp(const Stored& stored) {
  constexpr int64_t kSizeBytes = 30;  // within which each kind of first chunk has given the size
  const std::string first = stored.read(0, kSizeBytes);
  int width = 0, height = 0;
  if (WebPGetInfo(unsigned_bytes(first), first.size(), &width, &height) == 0) broken("its header is not a WebP's");
  Found found{.size = {.width = width, .height = height}};
  int64_t at = 12;
  for (int chunk = 0; chunk < kMostChunks; ++chunk) {
    const std::string start = stored.read(at, 8);
    if (start.size() < 8) break;
    const int64_t length = big_endian(std::string(start.rbegin(), start.rbegin() + 4));
    if (start.starts_with("EXIF")) found.exif = stored.read(at + 8, std::min(length, kMostMetadataBytes));
    if (start.starts_with("XMP ")) found.xmp = stored.read(at + 8, std::min(length, kMostMetadataBytes));
    at += 8 + length + length % 2;
  }
  return found;
}

std::optional<int> orientation_in_exif(std::string exif) {
  if (exif.empty()) return std::nullopt;
  if (!exif.starts_with(kExifStart)) exif.insert(0, kExifStart);
  const std::unique_ptr<ExifData, void (*)(ExifData*)> data(exif_data_new(), exif_data_unref);
  if (!data) throw std::bad_alloc();
  exif_data_unset_option(data.get(), EXIF_DATA_OPTION_FOLLOW_SPECIFICATION);
  exif_data_load_data(data.get(), unsigned_bytes(exif), exif.size());
  const ExifEntry* entry = exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
  if (entry == nullptr || entry->size < 2) return std::nullopt;
  const ExifByteOrder order = exif_data_get_byte_order(data.get());
  if (entry->format == EXIF_FORMAT_LONG && entry->size >= 4) return static_cast<int>(exif_get_long(entry->data, order));
  return exif_get_short(entry->data, order);
}

int orientation_in_xmp(std::string_view xmp) {
  for (const std::string_view start : {"tiff:Orientation=\"", "tiff:Orientation>"}) {
    const size_t at = xmp.find(start);
    if (at != std::string_view::npos && at + start.size() < xmp.size()) return xmp[at + start.size()] - '0';
  }
  return 1;
}

}  // namespace

std::optional<Codec> codec_of(std::string_view start) {
  if (start.starts_with("\xFF\xD8\xFF")) return Codec::jpeg;
  if (start.starts_with("\x89PNG\r\n\x1A\n")) return Codec::png;
  if (start.starts_with("RIFF") && start.size() >= 12 && start.substr(8, 4) == "WEBP") return Codec::webp;
  return std::nullopt;
}

Header read_header(const Stored& stored) {
  const std::optional<Codec> codec = codec_of(stored.read(0, 12));
  if (!codec) throw BadPicture(kUnknownCodec, kUnknownCodecFix);
  const Found found = codec == Codec::jpeg  ? walk_jpeg(stored)
                      : codec == Codec::png ? walk_png(stored)
                                            : walk_webp(stored);
  const Size size = found.size;
  if (size.width == 0 || size.height == 0) broken("its header gives no size");
  if (size.width > kMostPixels / size.height) {
    throw BadPicture(str("a picture is past the limit of ", with_commas(kMostPixels), " pixels"),
                     str("it has ", size.width, " x ", size.height, "; shrink it"));
  }
  const int orientation = orientation_in_exif(found.exif).value_or(orientation_in_xmp(found.xmp));
  return {.codec = *codec, .size = size, .orientation = orientation >= 1 && orientation <= 8 ? orientation : 1};
}

}  // namespace longhaul::data::pictures
