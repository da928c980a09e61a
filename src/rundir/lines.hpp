#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string_view>

namespace longhaul::rundir {

// Calls `take` with each line that contains `text`, the last first, for as long as it returns true. The line comes
// with its newline, if it has one, and with its offset. Returns false if the file could not be read so far.
bool read_lines_backwards(const std::filesystem::path& file, std::string_view text,
                          const std::function<bool(std::string_view line, int64_t offset)>& take);

}  // namespace longhaul::rundir
