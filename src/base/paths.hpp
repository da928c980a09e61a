#pragma once

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <string>

#include "longhaul/base/error.hpp"

namespace longhaul {

// A dangling link counts, and so does a path that cannot be examined: reading them reports the fault, such as an
// unfinished download, which would otherwise be passed over.
inline bool is_present(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::symlink_status(path, ignored).type() != std::filesystem::file_type::not_found;
}

// A shell expands ~/ but YAML does not.
inline std::string expand_home(const std::string& path) {
  const char* home = std::getenv("HOME");
  return home != nullptr && path.starts_with("~/") ? home + path.substr(1) : path;
}

// `cause` is an errno. The file system's own trouble may pass, so it is no bad input, and the job is requeued.
template <class... Parts>
[[noreturn]] void refuse_file(int cause, const Parts&... parts) {
  if (cause == EIO || cause == ESTALE || cause == ETIMEDOUT || cause == ENOTCONN || cause == ESHUTDOWN) fail(parts...);
  refuse(parts...);
}

}  // namespace longhaul
