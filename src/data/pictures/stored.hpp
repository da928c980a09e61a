#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "longhaul/io/files.hpp"

namespace longhaul::data::pictures {

// The bytes of a JPEG, PNG or WebP, in a file or in memory. A file that is missing or closed to the user is a
// BadPicture. Trouble of the file system is a std::system_error.
class Stored {
 public:
  explicit Stored(const std::filesystem::path& file);
  static Stored in_memory(std::string_view bytes);  // which must outlive it

  int64_t size() const { return size_; }
  std::string read(int64_t offset, int64_t count) const;  // fewer at the end

  // For a file, of its size and its two ends: a copy has the same, and little is read.
  uint64_t stamp() const;

 private:
  Stored() = default;

  std::string_view start() const { return file_ ? file_start_ : memory_; }

  std::optional<io::File> file_;
  std::string file_start_;
  std::string_view memory_;
  int64_t size_ = 0;
};

// The absolute path of a picture's file: beside the data file, or else from the working directory.
std::optional<std::filesystem::path> find_file(const std::string& given, const std::filesystem::path& data_file);

}  // namespace longhaul::data::pictures
