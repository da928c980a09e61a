#include "rundir/lines.hpp"

#include <algorithm>
#include <fstream>
#include <string>

namespace longhaul::rundir {

bool read_lines_backwards(const std::filesystem::path& file, std::string_view text,
                          const std::function<bool(std::string_view, int64_t)>& take) {
  constexpr std::streamoff block_bytes = 1 << 18;
  std::ifstream in(file, std::ios::binary | std::ios::ate);
  std::string block, rest;  // `rest` is the end of a line that begins in an earlier block
  for (std::streamoff begin = in.tellg(); begin > 0;) {
    block.resize(std::min(begin, std::max<std::streamoff>(block_bytes, std::ssize(rest))));
    begin -= std::ssize(block);
    if (!in.seekg(begin).read(block.data(), std::ssize(block))) return false;
    block += rest;
    const size_t first = begin == 0 ? 0 : std::min(block.find('\n'), block.size() - 1) + 1;
    rest = block.substr(0, first);
    std::string_view lines = std::string_view(block).substr(first);
    if (lines.find(text) == std::string_view::npos) continue;
    while (!lines.empty()) {
      const size_t start = lines.substr(0, lines.size() - 1).rfind('\n') + 1;
      const std::string_view line = lines.substr(start);
      lines = lines.substr(0, start);
      const auto offset = begin + static_cast<int64_t>(first + start);
      if (line.find(text) != std::string_view::npos && !take(line, offset)) return true;
    }
  }
  return !in.fail();
}

}  // namespace longhaul::rundir
