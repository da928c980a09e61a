#include "config/config_text.hpp"

#include <algorithm>
#include <array>
#include <filesystem>
#include <string_view>

#include "longhaul/base/error.hpp"

#include "base/paths.hpp"
#include "base/utf8.hpp"

namespace longhaul {
namespace {

constexpr size_t kMostBytes = size_t{8} << 20U;
constexpr std::string_view kByteOrderMark = "\uFEFF";
constexpr std::string_view kMisread("\0\4", 2);  // yaml-cpp takes them for an escape and for the end of the text

std::string read_bytes(const std::string& file) {
  if (is_folder(file)) refuse(file, " is a directory; give a YAML config file");
  std::string bytes = read_input(file, kMostBytes);
  if (bytes.size() > kMostBytes) refuse(file, " is larger than a config's limit of ", format_bytes(kMostBytes));
  return bytes;
}

}  // namespace

std::string read_config_text(const std::string& file) {
  std::string bytes = read_bytes(file);
  if (is_wide_yaml(bytes)) return bytes;
  std::string text;
  for (std::string_view rest = bytes; !rest.empty();) {
    if (rest.starts_with(kByteOrderMark)) rest.remove_prefix(kByteOrderMark.size());  // also where files were joined
    const std::string_view line = rest.substr(0, rest.find_first_of("\r\n"));
    if (first_invalid_byte(line) || line.find_first_of(kMisread) != std::string_view::npos) {
      refuse(file, " line ", std::ranges::count(text, '\n') + 1, " is not Unicode text; save it as UTF-8");
    }
    text += line;
    rest.remove_prefix(line.size());
    if (rest.empty()) break;
    text += '\n';
    rest.remove_prefix(rest.starts_with("\r\n") ? 2 : 1);
  }
  return text;
}

}  // namespace longhaul
