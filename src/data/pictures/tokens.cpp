#include "data/pictures/tokens.hpp"

#include <algorithm>
#include <array>

namespace longhaul::data::pictures {
namespace {

std::string spelling_of(int32_t id, const text::Tokenizer& tokenizer) {
  const std::vector<int32_t> added = tokenizer.added_ids();
  return std::ranges::count(added, id) > 0 ? tokenizer.decode(std::array{id}) : "";
}

// With one token for each tile.
std::vector<int32_t> outline_of(const Tiling& tiling, const PictureFormat& format, const text::Tokenizer& tokenizer) {
  if (format.cut == PictureFormat::Cut::whole) return {format.token};
  constexpr std::string_view kFence = "<fake_token_around_image>";
  const std::string tile = tokenizer.decode(std::array{format.token});
  std::string text;
  for (int64_t row = 1; tiling.has_overview() && row <= tiling.down; ++row) {
    for (int64_t column = 1; column <= tiling.across; ++column) {
      text += str(kFence, "<row_", row, "_col_", column, '>', tile);
    }
    text += row == tiling.down ? "\n\n" : "\n";
  }
  return tokenizer.encode(str(text, kFence, "<global-img>", tile, kFence)).ids;
}

// Adds a picture that has the tokens [begin, end), with its tiles at `starts`.
void add(Sample& sample, Picture picture, int64_t begin, int64_t end, const std::vector<int64_t>& starts) {
  picture.begin = static_cast<int32_t>(begin);
  picture.length = static_cast<int32_t>(end - begin);
  for (const int64_t start : starts) picture.tile_starts.push_back(static_cast<int32_t>(start - begin));
  sample.pictures.push_back(std::move(picture));
}

// Lets each picture take in the markers around it, and masks all its tokens.
void finish(Sample& sample, const PictureFormat& format) {
  for (Picture& picture : sample.pictures) {
    if (picture.end() < sample.size() && sample.tokens[picture.end()] == format.end_token) ++picture.length;
    if (picture.begin > 0 && sample.tokens[picture.begin - 1] == format.open_token) {
      --picture.begin;
      ++picture.length;
      for (int32_t& start : picture.tile_starts) ++start;
    }
    std::fill_n(sample.labels.begin() + picture.begin, picture.length, kNoLabel);
  }
}

const Picture* picture_around(const Sample& sample, int64_t at) {
  const auto next = std::ranges::upper_bound(sample.pictures, at, {}, &Picture::end);
  return next != sample.pictures.end() && next->begin < at ? &*next : nullptr;
}

}  // namespace

void add_picture_tokens(const PictureFormat& format, const text::Tokenizer& tokenizer, text::SpecialTokens& special) {
  special.picture = spelling_of(format.token, tokenizer);
  if (special.picture.empty()) return;
  special.framed_picture =
      str(spelling_of(format.open_token, tokenizer), special.picture, spelling_of(format.end_token, tokenizer));
}

Sample expand(const Sample& sample, std::span<const Examined> pictures, const PictureFormat& format,
              const text::Tokenizer& tokenizer) {
  Sample out;
  for (int64_t at = 0; at < sample.size(); ++at) {
    if (sample.tokens[at] == format.token) {
      const Examined& examined = pictures[out.pictures.size()];
      const int64_t begin = out.size();
      if (begin + examined.tiling.tiles() * examined.picture.tile_tokens() > INT32_MAX / 2) {
        throw BadRecord("too many pictures", "they have more than a billion tokens");
      }
      std::vector<int64_t> starts;
      for (const int32_t token : outline_of(examined.tiling, format, tokenizer)) {
        if (token == format.token) starts.push_back(out.size());
        out.tokens.insert(out.tokens.end(), token == format.token ? examined.picture.tile_tokens() : 1, token);
      }
      add(out, examined.picture, begin, out.size(), starts);
    } else {
      out.tokens.push_back(sample.tokens[at]);
    }
    out.labels.resize(out.size(), sample.labels[at]);
    if (!sample.weights.empty()) out.weights.resize(out.size(), sample.weights[at]);
  }
  finish(out, format);
  return out;
}

void locate(Sample& sample, std::span<const Examined> pictures, const PictureFormat& format) {
  const auto reject = [&] {
    throw BadRecord("its pictures do not match their places", str("input_ids must hold the token ", format.token,
                                                                  " as often as the model's processor writes it"));
  };
  const auto first = sample.tokens.begin(), last = sample.tokens.end();
  auto at = first;
  for (const Examined& examined : pictures) {
    const int64_t count = examined.picture.tile_tokens();
    std::vector<int64_t> starts;
    for (int64_t tile = 0; tile < examined.tiling.tiles(); ++tile, at += count) {
      at = std::find(at, last, format.token);
      if (last - at < count || std::count(at, at + count, format.token) < count) reject();
      starts.push_back(at - first);
    }
    add(sample, examined.picture, starts.front(), at - first, starts);
  }
  if (std::find(at, last, format.token) != last) reject();
  finish(sample, format);
}

int64_t cut_before(const Sample& sample, int64_t at) {
  const Picture* picture = picture_around(sample, at);
  return picture != nullptr ? picture->begin : at;
}

int64_t cut_after(const Sample& sample, int64_t at) {
  const Picture* picture = picture_around(sample, at);
  return picture != nullptr ? picture->end() : at;
}

}  // namespace longhaul::data::pictures
