#include "base/paths.hpp"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <system_error>

namespace longhaul {

namespace fs = std::filesystem;

bool is_users_fault(int cause) {
  // ENODATA is io::File's word for a file that is cut short.
  constexpr std::array causes{ENOENT, ENOTDIR, EISDIR, EEXIST, ELOOP,  ENAMETOOLONG,
                              EACCES, EPERM,   EROFS,  EINVAL, ENODATA};
  return std::ranges::count(causes, cause) > 0;
}

fs::file_status examine_path(const fs::path& path) {
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (error && !is_users_fault(error.value())) throw std::system_error(error, "cannot examine " + path.string());
  return status;
}

bool is_present(const fs::path& path) {
  std::error_code ignored;
  return fs::symlink_status(path, ignored).type() != fs::file_type::not_found;
}

std::string read_to_end(const fs::path& file, size_t most_bytes) {
  std::ifstream in(file, std::ios::binary);
  std::string content, piece(size_t{1} << 16U, '\0');
  while (in && content.size() <= most_bytes) {  // not by the size, which pipes and /proc don't report
    in.read(piece.data(), std::ssize(piece));
    content.append(piece, 0, in.gcount());
  }
  if (in || in.eof()) return content;
  const int cause = errno;
  throw std::system_error(cause, std::generic_category(), "cannot read " + file.string());
}

std::string read_input(const fs::path& file, size_t most_bytes) try {
  return read_to_end(file, most_bytes);
} catch (const std::system_error& error) {
  refuse_file(error.code().value(), error.what());
}

std::string expand_home(const std::string& path) {
  const char* home = std::getenv("HOME");
  return home != nullptr && path.starts_with("~/") ? home + path.substr(1) : path;
}

}  // namespace longhaul
