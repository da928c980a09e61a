#include "data/permissions.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <cerrno>
#include <set>
#include <system_error>

#include "longhaul/base/text.hpp"

namespace longhaul::data {
namespace {

namespace fs = std::filesystem;

constexpr mode_t kOwner = S_IRUSR | S_IWUSR, kGroup = kOwner | S_IRGRP, kEveryone = kGroup | S_IROTH;
constexpr const char *kAccessList = "system.posix_acl_access", *kInheritedList = "system.posix_acl_default";

[[noreturn]] void cannot(const char* verb, const fs::path& path) {
  const int cause = errno;
  throw std::system_error(cause, std::generic_category(), str("cannot ", verb, ' ', path.string()));
}

struct stat status_of(const fs::path& path) {
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0) cannot("examine", path);
  return status;
}

// With an access control list, the group's bits speak for other users and groups too.
bool has_list(const fs::path& path, const char* list) { return ::getxattr(path.c_str(), list, nullptr, 0) > 0; }

// For a copy that belongs to `group`: who can read this file, or pass through this directory.
mode_t mode_allowed_by(const fs::path& path, std::optional<gid_t> group) {
  const struct stat status = status_of(path);
  const bool is_directory = S_ISDIR(status.st_mode);
  if ((status.st_mode & (is_directory ? S_IXGRP : S_IRGRP)) == 0 || has_list(path, kAccessList)) return kOwner;
  if ((status.st_mode & (is_directory ? S_IXOTH : S_IROTH)) != 0) return kEveryone;
  return status.st_gid == group ? kGroup : kOwner;
}

mode_t allowed_mode(const Origins& origins, std::optional<gid_t> group) {
  if (!origins) return kOwner;
  mode_t mode = kEveryone;
  std::set<fs::path> seen;
  for (const fs::path& origin : *origins) {
    for (fs::path path = fs::canonical(origin); seen.insert(path).second; path = path.parent_path()) {
      mode &= mode_allowed_by(path, group);
      if (mode == kOwner) return mode;
    }
  }
  return mode;
}

}  // namespace

void create_copy_of(const Origins& origins, const fs::path& file) {
  const struct stat directory = status_of(file.parent_path());
  const gid_t group = (directory.st_mode & S_ISGID) != 0 ? directory.st_gid : ::getegid();
  const mode_t mode =
      allowed_mode(origins, has_list(file.parent_path(), kInheritedList) ? std::nullopt : std::optional(group));
  const int descriptor = ::open(file.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
  if (descriptor < 0) cannot("write", file);
  ::close(descriptor);
  if (mode == kGroup && status_of(file).st_gid != group) restrict_copy_of(origins, file);  // a mount option's choice
}

void restrict_copy_of(const Origins& origins, const fs::path& file) {
  const struct stat status = status_of(file);
  const mode_t mode = status.st_mode & ACCESSPERMS;
  if (status.st_uid != ::geteuid() || (mode & (S_IRGRP | S_IROTH)) == 0) return;
  const mode_t allowed =
      allowed_mode(origins, has_list(file, kAccessList) ? std::nullopt : std::optional(status.st_gid));
  if ((mode & ~allowed & (S_IRGRP | S_IROTH)) == 0) return;
  if (::chmod(file.c_str(), mode & allowed) != 0 && errno != EROFS && errno != EPERM && errno != ENOTSUP) {
    cannot("protect", file);
  }
}

}  // namespace longhaul::data
