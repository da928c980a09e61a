#include "data/pictures/stored.hpp"

#include <algorithm>
#include <system_error>

#include "longhaul/base/hash.hpp"

#include "base/paths.hpp"
#include "data/pictures/image.hpp"

namespace longhaul::data::pictures {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kEndBytes = int64_t{16} << 10U;  // checkpoints keep stamps, so this must never change

template <class Action>
void telling_faults_apart(const Action& action) {
  try {
    action();
  } catch (const std::system_error& error) {
    if (!is_users_fault(error.code().value())) throw;
    throw BadPicture("a picture cannot be read", error.code().message());
  }
}

}  // namespace

Stored::Stored(const fs::path& file) {
  telling_faults_apart([&] {
    file_.emplace(file, io::File::Mode::read);
    size_ = file_->size();
  });
  file_start_ = read(0, kEndBytes);
}

Stored Stored::in_memory(std::string_view bytes) {
  Stored stored;
  stored.memory_ = bytes;
  stored.size_ = std::ssize(bytes);
  return stored;
}

std::string Stored::read(int64_t offset, int64_t count) const {
  count = std::min(count, size_ - offset);
  if (count <= 0) return {};
  if (offset + count <= std::ssize(start())) return std::string(start().substr(offset, count));
  std::string bytes(count, '\0');
  telling_faults_apart([&] { file_->read(offset, bytes.data(), count); });
  return bytes;
}

uint64_t Stored::stamp() const {
  if (!file_) return hash64(memory_);
  return hash64(str(size_, ' ', start(), read(std::max(kEndBytes, size_ - kEndBytes), kEndBytes)));
}

std::optional<fs::path> find_file(const std::string& given, const fs::path& data_file) {
  if (given.empty() || given.find('\0') != std::string::npos) return std::nullopt;
  const fs::path path = expand_home(given);
  for (const fs::path& candidate : {data_file.parent_path() / path, path}) {
    if (fs::is_regular_file(examine_path(candidate))) return fs::absolute(candidate);
  }
  return std::nullopt;
}

}  // namespace longhaul::data::pictures
