#include "longhaul/io/files.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <iomanip>
#include <random>
#include <system_error>
#include <utility>

#include "longhaul/base/text.hpp"

#include "base/paths.hpp"

namespace longhaul::io {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view temporary_mark = ".tmp-";
constexpr size_t temporary_digits = 16;

[[noreturn]] void cannot(std::string_view verb, const fs::path& path) {
  const int cause = errno;
  throw std::system_error(cause, std::generic_category(), str("cannot ", verb, ' ', path.string()));
}

template <class Call>
auto uninterrupted(const Call& call) {
  auto result = call();
  while (result < 0 && errno == EINTR) result = call();
  return result;
}

// Calls move(offset in the file, offset in memory, bytes) for each run of bytes that is contiguous on both sides.
template <class Move>
void for_each_run(const StoredMatrix& matrix, const Box& box, int64_t memory_columns, const Move& move) {
  if (box.size() == 0) return;
  const bool whole_rows = box.columns == matrix.columns && box.columns == memory_columns;
  for (int64_t row = 0; row < (whole_rows ? 1 : box.rows); ++row) {
    move(matrix.offset + ((box.row + row) * matrix.columns + box.column) * matrix.value_bytes,
         row * memory_columns * matrix.value_bytes, (whole_rows ? box.size() : box.columns) * matrix.value_bytes);
  }
}

template <class Write>
void through_temporary(const fs::path& file, const Write& write) {
  const fs::path temporary = temporary_beside(file);
  try {
    write(temporary);
  } catch (const std::system_error& error) {
    ::unlink(temporary.c_str());
    throw std::system_error(error.code(), str("cannot write ", file.string()));
  }
}

}  // namespace

File::File(const fs::path& path, Mode mode) : path_(path) {
  const int access = mode == Mode::read ? O_RDONLY : O_RDWR | O_CREAT | (mode == Mode::replace ? O_TRUNC : 0);
  descriptor_ = uninterrupted([&] { return ::open(path.c_str(), access | O_CLOEXEC, 0666); });
  if (descriptor_ < 0) cannot(mode == Mode::read ? "read" : "write", path);
}

File::File(File&& other) noexcept { *this = std::move(other); }

File& File::operator=(File&& other) noexcept {
  std::swap(path_, other.path_);
  std::swap(descriptor_, other.descriptor_);
  return *this;
}

File::~File() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

File File::in_memory() {
  constexpr unsigned close_on_exec = 1;  // MFD_CLOEXEC, which older C libraries lack along with memfd_create
  File file;
  file.descriptor_ = static_cast<int>(::syscall(SYS_memfd_create, "longhaul", close_on_exec));
  if (file.descriptor_ < 0) cannot("create", "a file in memory");
  file.path_ = file.descriptor_path();
  return file;
}

fs::path File::descriptor_path() const { return str("/proc/self/fd/", descriptor_); }

int64_t File::size() const {
  struct stat status{};
  if (::fstat(descriptor_, &status) != 0) cannot("measure", path_);
  return status.st_size;
}

void File::read(int64_t offset, void* out, int64_t bytes) const {
  for (int64_t done = 0; done < bytes;) {
    const int64_t got = uninterrupted(
        [&] { return ::pread(descriptor_, static_cast<char*>(out) + done, bytes - done, offset + done); });
    if (got < 0) cannot("read", path_);
    if (got == 0) {
      throw std::system_error(ENODATA, std::generic_category(),
                              str(path_.string(), " ends before byte ", offset + bytes));
    }
    done += got;
  }
}

void File::write(int64_t offset, const void* data, int64_t bytes) const {
  for (int64_t done = 0; done < bytes;) {
    const int64_t put = uninterrupted(
        [&] { return ::pwrite(descriptor_, static_cast<const char*>(data) + done, bytes - done, offset + done); });
    if (put < 0) cannot("write", path_);
    done += put;
  }
}

void File::resize(int64_t bytes) const {
  if (uninterrupted([&] { return ::ftruncate(descriptor_, bytes); }) != 0) cannot("resize", path_);
}

void File::sync() const {
  // Some file systems cannot sync a directory, and say so with EINVAL.
  if (uninterrupted([&] { return ::fsync(descriptor_); }) != 0 && errno != EINVAL && errno != ENOTSUP) {
    cannot("sync", path_);
  }
}

void File::finish() {
  sync();
  if (::close(std::exchange(descriptor_, -1)) != 0 && errno != EINTR) cannot("close", path_);
}

void read_box(const File& file, const StoredMatrix& matrix, const Box& box, void* out, int64_t out_columns) {
  for_each_run(matrix, box, out_columns, [&](int64_t in_file, int64_t in_memory, int64_t bytes) {
    file.read(in_file, static_cast<char*>(out) + in_memory, bytes);
  });
}

void write_box(const File& file, const StoredMatrix& matrix, const Box& box, const void* values) {
  for_each_run(matrix, box, box.columns, [&](int64_t in_file, int64_t in_memory, int64_t bytes) {
    file.write(in_file, static_cast<const char*>(values) + in_memory, bytes);
  });
}

std::string read_file(const fs::path& file) { return read_to_end(file); }

void write_file(const fs::path& file, std::string_view content) {
  File out(file, File::Mode::replace);
  out.write(0, content.data(), std::ssize(content));
  out.finish();
}

void write_file_atomically(const fs::path& file, std::string_view content) {
  through_temporary(file, [&](const fs::path& temporary) {
    write_file(temporary, content);
    publish(temporary, file);
  });
}

void replace_file(const fs::path& file, std::string_view content) {
  through_temporary(file, [&](const fs::path& temporary) {
    File(temporary, File::Mode::replace).write(0, content.data(), std::ssize(content));
    fs::rename(temporary, file);
  });
}

void sync(const fs::path& file_or_directory) { File(file_or_directory, File::Mode::read).sync(); }

void publish(const fs::path& temporary, const fs::path& to) {
  if (fs::is_directory(temporary)) sync(temporary);
  if (::rename(temporary.c_str(), to.c_str()) != 0) cannot("publish", to);
  sync(to.has_parent_path() ? to.parent_path() : ".");
}

fs::path temporary_beside(const fs::path& path) {
  std::random_device entropy;
  const uint64_t token = uint64_t{entropy()} << 32U | entropy();
  return path.parent_path() / str('.', path.filename().string(), temporary_mark, std::hex, std::setfill('0'),
                                  std::setw(temporary_digits), token);
}

bool is_temporary(const fs::path& path) {
  const std::string name = path.filename();
  const size_t mark = name.rfind(temporary_mark);
  return name.starts_with('.') && mark != std::string::npos &&
         name.size() == mark + temporary_mark.size() + temporary_digits;
}

}  // namespace longhaul::io
