#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>

namespace longhaul::data {

// A record as a file holds it. The text is meant to be a JSON object; parsing is left to the threads that tokenize.
struct RawRecord {
  std::string json;
  int64_t line = 0;  // where it starts, from 1
};

// One file's records, in order, with one record in memory at a time. A file format is an implementation of this.
class RecordReader {
 public:
  virtual ~RecordReader() = default;

  // Nothing at the end. Refuses damage after which the next record cannot be found.
  virtual std::optional<RawRecord> next() = 0;
};

// Tells the format from the file's first bytes. Refuses a missing file, and a format or encoding that is not read.
std::unique_ptr<RecordReader> open_records(const std::filesystem::path& file);

}  // namespace longhaul::data
