#include "config/config_text.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "longhaul/base/error.hpp"

#include "base/paths.hpp"
#include "base/utf8.hpp"

namespace longhaul {
namespace {

using namespace std::string_view_literals;

constexpr size_t kMostBytes = size_t{8} << 20U;
constexpr int32_t kByteOrderMark = 0xFEFF, kInvalid = -1;
constexpr int32_t kEndOfText = 4;  // to yaml-cpp, which would read no further

std::string read_bytes(const std::string& file) {
  if (std::filesystem::is_directory(examine_path(file))) refuse(file, " is a directory; give a YAML config file");
  std::string bytes = read_input(file, kMostBytes);
  if (bytes.size() > kMostBytes) refuse(file, " is larger than a config's limit of ", format_bytes(kMostBytes));
  return bytes;
}

class Characters {
 public:
  // YAML starts with a byte-order mark or an ASCII character, and either tells the encoding.
  explicit Characters(std::string_view bytes) : rest_(bytes) {
    const auto is_zero = [&](size_t at) { return at < bytes.size() && bytes[at] == '\0'; };
    big_endian_ = is_zero(0) || bytes.starts_with("\xFE\xFF"sv);
    if (big_endian_ || is_zero(1) || bytes.starts_with("\xFF\xFE"sv)) unit_bytes_ = 2;
    if (big_endian_ ? is_zero(0) && is_zero(1) : is_zero(2) && is_zero(3)) unit_bytes_ = 4;
  }

  bool at_end() const { return rest_.empty(); }

  int32_t take() {
    if (unit_bytes_ == 1) return take_utf8();
    const int32_t first = take_unit();
    if (unit_bytes_ == 4 || first < 0xD800 || first >= 0xDC00) return first;
    const int32_t second = take_unit();
    return second >= 0xDC00 && second < 0xE000 ? 0x10000 + (first - 0xD800) * 0x400 + (second - 0xDC00) : kInvalid;
  }

 private:
  int32_t take_utf8() {
    const auto [code, size] = character_at(rest_, 0);
    if (size == 1 && code >= 0x80) return kInvalid;
    rest_.remove_prefix(size);
    return static_cast<int32_t>(code);
  }

  int32_t take_unit() {
    if (rest_.size() < unit_bytes_) return kInvalid;
    uint32_t unit = 0;
    for (size_t at = 0; at < unit_bytes_; ++at) {
      unit = unit << 8U | static_cast<uint8_t>(rest_[big_endian_ ? at : unit_bytes_ - 1 - at]);
    }
    rest_.remove_prefix(unit_bytes_);
    return static_cast<int32_t>(unit);
  }

  std::string_view rest_;
  size_t unit_bytes_ = 1;
  bool big_endian_ = false;
};

}  // namespace

std::string read_config_text(const std::string& file) {
  const std::string bytes = read_bytes(file);
  std::string text;
  int32_t previous = 0;
  for (Characters characters(bytes); !characters.at_end();) {
    const int32_t code = characters.take();
    if (code == 0 || code == kEndOfText || !utf8proc_codepoint_valid(code)) {
      refuse(file, " line ", std::ranges::count(text, '\n') + 1, " is not Unicode text; save the config as UTF-8");
    }
    const bool is_mark =
        code == kByteOrderMark && (text.empty() || text.back() == '\n');  // also where files were joined
    if (!is_mark && !(code == '\n' && previous == '\r')) text += to_utf8(code == '\r' ? '\n' : code);
    previous = code;
  }
  return text;
}

}  // namespace longhaul
