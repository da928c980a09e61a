#include "longhaul/plan/picture.hpp"

#include <utility>

#include "longhaul/base/error.hpp"
#include "longhaul/base/hash.hpp"
#include "longhaul/base/random.hpp"

namespace longhaul {
namespace {

struct Writer {
  template <class Number>
  void number(Number value) {
    bytes.append(reinterpret_cast<const char*>(&value), sizeof(value));
  }

  void text(std::string_view value) {
    number<uint64_t>(value.size());
    bytes += value;
  }

  std::string bytes;
};

struct Reader {
  std::string_view take(size_t size) {
    if (size > bytes.size()) fail("a list of pictures is cut short");
    return std::exchange(bytes, bytes.substr(size)).substr(0, size);
  }

  template <class Number>
  Number number() {
    Number value{};
    take(sizeof(value)).copy(reinterpret_cast<char*>(&value), sizeof(value));
    return value;
  }

  std::string text() { return std::string(take(number<uint64_t>())); }

  std::string_view bytes;
};

}  // namespace

SharedBytes::SharedBytes(std::string bytes) {
  if (bytes.empty()) return;
  auto owned = std::make_shared<const std::string>(std::move(bytes));
  view_ = *owned;
  owner_ = std::move(owned);
}

std::vector<Picture> pictures_within(std::span<const Picture> pictures, int64_t begin, int64_t end, int64_t new_begin) {
  std::vector<Picture> within;
  for (const Picture& picture : pictures) {
    if (picture.begin < begin || picture.end() > end) continue;
    within.emplace_back(picture).begin = static_cast<int32_t>(picture.begin - begin + new_begin);
  }
  return within;
}

uint64_t digest_of_pictures(std::span<const Picture> pictures) {
  uint64_t digest = 0;
  for (const Picture& picture : pictures) {
    digest = random_bits(digest, picture.stamp);
    for (const int32_t number : {picture.rows, picture.columns, picture.begin, picture.length}) {
      digest = random_bits(digest, number);
    }
  }
  return digest;
}

std::string pictures_to_bytes(std::span<const Picture> pictures) {
  if (pictures.empty()) return {};
  Writer out;
  for (const Picture& picture : pictures) {
    out.text(picture.file);
    out.text(picture.held.view());
    out.text(picture.record);
    out.number(picture.stamp);
    for (const int32_t number : {picture.rows, picture.columns, picture.merge, picture.begin, picture.length}) {
      out.number(number);
    }
    out.number(picture.tiles());
    for (const int32_t start : picture.tile_starts) out.number(start);
  }
  out.number(hash64(out.bytes));
  return std::move(out.bytes);
}

std::vector<Picture> pictures_from_bytes(std::string_view bytes) {
  std::vector<Picture> pictures;
  if (bytes.empty()) return pictures;
  Reader whole{bytes};
  Reader in{whole.take(bytes.size() - sizeof(uint64_t))};
  if (whole.number<uint64_t>() != hash64(in.bytes)) fail("a list of pictures does not match its checksum");
  while (!in.bytes.empty()) {
    Picture& picture = pictures.emplace_back();
    picture.file = in.text();
    picture.held = SharedBytes(in.text());
    picture.record = in.text();
    picture.stamp = in.number<uint64_t>();
    for (int32_t* number : {&picture.rows, &picture.columns, &picture.merge, &picture.begin, &picture.length}) {
      *number = in.number<int32_t>();
    }
    picture.tile_starts.resize(in.number<int64_t>());
    for (int32_t& start : picture.tile_starts) start = in.number<int32_t>();
  }
  return pictures;
}

}  // namespace longhaul
