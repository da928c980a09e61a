#include "data/pictures/spill.hpp"

#include <sys/mman.h>

#include <cerrno>
#include <system_error>

#include "longhaul/base/arithmetic.hpp"

#include "data/permissions.hpp"

namespace longhaul::data::pictures {
namespace {

constexpr int64_t kWindowBytes = int64_t{256} << 20U;  // a process may have only 65,530 mappings

}  // namespace

void Spill::map_next_window(int64_t least_bytes) {
  if (!file_) {
    const std::filesystem::path path = io::temporary_beside(beside_);
    create_copy_of(std::nullopt, path);
    file_.emplace(path, io::File::Mode::update);
    std::filesystem::remove(path);
  }
  const int64_t size = round_up(least_bytes, kWindowBytes);
  void* start = ::mmap(nullptr, size, PROT_READ, MAP_SHARED, file_->descriptor(), window_end_);
  if (start == MAP_FAILED) throw std::system_error(errno, std::generic_category(), "cannot map " + beside_.string());
  window_ = std::shared_ptr<void>(start, [size](void* mapped) { ::munmap(mapped, size); });
  window_begin_ = end_ = window_end_;
  window_end_ += size;
}

void Spill::move_out(std::span<Picture> pictures) {
  for (Picture& picture : pictures) {
    const std::string_view bytes = picture.held.view();
    if (bytes.empty()) continue;
    if (end_ + std::ssize(bytes) > window_end_) map_next_window(std::ssize(bytes));
    file_->write(end_, bytes.data(), std::ssize(bytes));
    const std::string_view mapped(static_cast<const char*>(window_.get()) + (end_ - window_begin_), bytes.size());
    end_ += std::ssize(bytes);
    picture.held = SharedBytes(window_, mapped);
  }
}

}  // namespace longhaul::data::pictures
