#pragma once

#include <cstddef>
#include <filesystem>
#include <limits>
#include <string>

#include "longhaul/base/error.hpp"

// Looking at and reading the user's files, such that a file system's trouble is never taken for bad input.
namespace longhaul {

// Whether an errno says that a path or its permissions are wrong. Any other, such as EIO, ENOSPC or EDQUOT, may pass.
bool is_users_fault(int cause);

// `cause` is an errno. Only the user's fault is bad input: after any other, the job is requeued.
template <class... Parts>
[[noreturn]] void refuse_file(int cause, const Parts&... parts) {
  if (is_users_fault(cause)) refuse(parts...);
  fail(parts...);
}

// What the path leads to. Where that is unknown by the user's fault, the type is `none`; otherwise it throws.
std::filesystem::file_status examine_path(const std::filesystem::path& path);
inline bool is_folder(const std::filesystem::path& path) { return std::filesystem::is_directory(examine_path(path)); }

// A dangling link counts, and so does a path that cannot be examined: reading them reports the fault, such as an
// unfinished download, which would otherwise be passed over.
bool is_present(const std::filesystem::path& path);

// A file or pipe to its end, or until more than `most_bytes` are read. Throws a std::system_error.
std::string read_to_end(const std::filesystem::path& file, size_t most_bytes = std::numeric_limits<size_t>::max());

// The same, reporting through refuse_file.
std::string read_input(const std::filesystem::path& file, size_t most_bytes = std::numeric_limits<size_t>::max());

// A shell expands ~/ but YAML does not.
std::string expand_home(const std::string& path);

}  // namespace longhaul
