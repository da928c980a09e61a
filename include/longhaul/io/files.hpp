#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "longhaul/base/box.hpp"

// Every failure here is a std::system_error whose message names the path and the cause.
namespace longhaul::io {

// An open descriptor. Reads and writes name their offset, so threads may share one.
class File {
 public:
  enum class Mode {
    read,
    replace,  // created or emptied
    update,   // created or kept
  };

  File(const std::filesystem::path& path, Mode mode);
  File(File&& other) noexcept;
  File& operator=(File&& other) noexcept;
  ~File();

  // A sparse file in memory, which other code can open by its path().
  static File in_memory();

  const std::filesystem::path& path() const { return path_; }
  int descriptor() const { return descriptor_; }
  std::filesystem::path descriptor_path() const;  // leads this process to the file, whatever its name has become
  int64_t size() const;

  void read(int64_t offset, void* out, int64_t bytes) const;  // all of them, or it throws
  void write(int64_t offset, const void* data, int64_t bytes) const;
  void resize(int64_t bytes) const;
  void sync() const;

  // Syncs and closes. Network file systems may report a full disk only here.
  void finish();

 private:
  File() = default;

  std::filesystem::path path_;
  int descriptor_ = -1;
};

// Where a row-major matrix lies in a file.
struct StoredMatrix {
  int64_t offset = 0, columns = 0, value_bytes = 0;
};

// Moves just `box`. Its rows are `out_columns` values apart in memory when read, and contiguous when written.
void read_box(const File& file, const StoredMatrix& matrix, const Box& box, void* out, int64_t out_columns);
void write_box(const File& file, const StoredMatrix& matrix, const Box& box, const void* values);

std::string read_file(const std::filesystem::path& file);

// Writes in place and syncs: for a file inside a directory that is yet to be published.
void write_file(const std::filesystem::path& file, std::string_view content);

// Readers, and a crash, see the old content or the new.
void write_file_atomically(const std::filesystem::path& file, std::string_view content);

// The same for readers, without waiting for the disk: a crash of the machine may leave the file empty.
void replace_file(const std::filesystem::path& file, std::string_view content);

void sync(const std::filesystem::path& file_or_directory);

// Renames a file or directory whose files are already synced, and makes the new name durable. It replaces a file or
// an empty directory.
void publish(const std::filesystem::path& temporary, const std::filesystem::path& to);

// A hidden name beside `path`, `.NAME.tmp-RANDOM`, that no other process on any host picks.
std::filesystem::path temporary_beside(const std::filesystem::path& path);
bool is_temporary(const std::filesystem::path& path);

}  // namespace longhaul::io
