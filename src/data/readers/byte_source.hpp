#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>

#include "longhaul/data/record_reader.hpp"

namespace longhaul::data {

// A file's content, a piece at a time. Damage is refused, naming the file.
class ByteSource {
 public:
  static constexpr size_t kPieceBytes = size_t{1} << 18U;

  virtual ~ByteSource() = default;

  // Replaces `piece`. It is empty only at the end, and the first is long enough to tell a format by.
  virtual void read(std::string& piece) = 0;

  // False if the bytes before `offset` have to be read.
  virtual bool seek(int64_t /*offset*/) { return false; }
};

std::unique_ptr<ByteSource> file_source(const std::filesystem::path& file, const OnRead& on_read);
std::unique_ptr<ByteSource> memory_source(std::string content);

// Undoes gzip or zstd and then UTF-16, where the first bytes show them.
std::unique_ptr<ByteSource> decoded(std::unique_ptr<ByteSource> source, const std::string& name);

}  // namespace longhaul::data
