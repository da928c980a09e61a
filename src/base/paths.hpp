#pragma once

#include <filesystem>

namespace longhaul {

// A dangling link counts, and so does a path that cannot be examined: reading them reports the fault, such as an
// unfinished download, which would otherwise be passed over.
inline bool is_present(const std::filesystem::path& path) {
  std::error_code error;
  const std::filesystem::file_status status = std::filesystem::symlink_status(path, error);
  return std::filesystem::exists(status) || error == std::errc::permission_denied;
}

}  // namespace longhaul
