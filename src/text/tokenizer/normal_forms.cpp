// NFC, NFD, NFKC and NFKD from utf8proc's tables. Its own normalizer loses the offsets, and takes quadratic time over a
// long run of combining marks.
#include <utf8proc.h>

#include <array>

#include "text/tokenizer/stages.hpp"

namespace longhaul::text::bpe {
namespace {

struct Point {
  int32_t code = 0;
  int combining_class = 0;  // 0 for a starter
  size_t begin = 0, end = 0;
};

void decompose(std::string_view text, size_t begin, size_t end, NormalForm form, std::vector<Point>& points) {
  const auto options = static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | (form.compatibility ? UTF8PROC_COMPAT : 0));
  std::array<int32_t, 32> codes{};  // the longest decomposition has 18
  points.clear();
  for (size_t at = begin; at < end;) {
    const auto [code, size] = character_at(text, at);
    const utf8proc_ssize_t count =
        utf8proc_decompose_char(static_cast<int32_t>(code), codes.data(), codes.size(), options, nullptr);
    for (utf8proc_ssize_t index = 0; index < count; ++index) {
      points.push_back({codes[index], utf8proc_get_property(codes[index])->combining_class, at, at + size});
    }
    at += size;
  }
}

void order_marks(std::vector<Point>& points) {
  const auto by_class = [](const Point& a, const Point& b) { return a.combining_class < b.combining_class; };
  const auto is_starter = [](const Point& point) { return point.combining_class == 0; };
  for (auto last = points.begin(); last != points.end();) {
    const auto first = std::find_if_not(last, points.end(), is_starter);
    last = std::find_if(first, points.end(), is_starter);
    if (std::is_sorted(first, last, by_class)) continue;
    const size_t begin = first->begin, end = (last - 1)->end;
    std::stable_sort(first, last, by_class);
    std::for_each(first, last, [&](Point& point) { point = {point.code, point.combining_class, begin, end}; });
  }
}

std::optional<int32_t> composite(int32_t starter, int32_t second) {
  constexpr int32_t before_hangul_finals = 0x11A7;  // which older releases of utf8proc swallow
  if (second == before_hangul_finals) return std::nullopt;
  std::array<int32_t, 2> pair{starter, second};
  const auto options = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
  return utf8proc_normalize_utf32(pair.data(), 2, options) == 1 ? std::optional(pair[0]) : std::nullopt;
}

void compose(std::vector<Point>& points) {
  size_t kept = 0;
  Point* starter = nullptr;
  for (const Point point : points) {
    if (starter != nullptr &&
        (starter == &points[kept - 1] || points[kept - 1].combining_class < point.combining_class)) {
      if (const std::optional<int32_t> code = composite(starter->code, point.code)) {
        *starter = {*code, 0, starter->begin, std::max(starter->end, point.end)};
        continue;
      }
    }
    if (point.combining_class == 0) starter = &points[kept];
    points[kept++] = point;
  }
  points.resize(kept);
}

bool spell(const std::vector<Point>& points, std::string_view text) {
  size_t at = 0;
  for (const Point& point : points) {
    if (at == text.size()) return false;
    const auto [code, size] = character_at(text, at);
    if (static_cast<int32_t>(code) != point.code) return false;
    at += size;
  }
  return at == text.size();
}

}  // namespace

Stage normalize(NormalForm form, Stage next) {
  return [form, next = std::move(next)](const Piece& piece, Encoding& out) {
    const std::string_view text = piece.text;
    const auto is_ascii = [](char byte) { return static_cast<unsigned char>(byte) < 0x80; };
    Rewriter rewriter(piece);
    std::vector<Point> points;
    // ASCII never changes and never joins what precedes it, so each stretch of other characters is normalized alone,
    // with the one character before it.
    for (size_t end = 0; end < text.size();) {
      const size_t first = std::find_if_not(text.begin() + end, text.end(), is_ascii) - text.begin();
      if (first == text.size()) break;
      const size_t begin = first > 0 ? first - 1 : 0;
      end = std::find_if(text.begin() + first, text.end(), is_ascii) - text.begin();
      decompose(text, begin, end, form, points);
      order_marks(points);
      if (form.composed) compose(points);
      if (spell(points, text.substr(begin, end - begin))) continue;
      size_t reach = begin;
      for (const Point& point : points) {
        reach = std::max(reach, point.end);
        rewriter.replace(point.begin, reach, to_utf8(point.code));
      }
    }
    next(rewriter.finish(), out);
  };
}

}  // namespace longhaul::text::bpe
