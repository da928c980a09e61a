#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "longhaul/data/columns.hpp"

namespace longhaul::data {

class RawRow;

// A record as a file holds it: text that is meant to be a JSON object, or a row. Parsing is left to the threads that
// tokenize.
struct RawRecord {
  std::string json;
  int64_t line = 0;   // where it starts, from 1; in a Parquet or Arrow file, its row
  std::string fault;  // why a table's row makes no record, if so
  std::shared_ptr<const RawRow> row;
  const std::filesystem::path* file = nullptr;  // not set by a reader; the record's pictures are looked for beside it

  size_t bytes() const;
  std::string place() const { return file->native() + ':' + std::to_string(line); }
};

// A place between two records of a file. The default is the file's start.
struct ReadPosition {
  int64_t offset = 0;  // in bytes of unpacked UTF-8; in a Parquet or Arrow file, in rows
  int64_t line = 0;

  bool operator==(const ReadPosition&) const = default;
};

// One file's records, in order, with few in memory at a time. A file format is an implementation of this.
class RecordReader {
 public:
  virtual ~RecordReader() = default;

  // Nothing at the end. Refuses damage after which the next record cannot be found.
  virtual std::optional<RawRecord> next() = 0;

  // Of the next record, or of the end.
  virtual ReadPosition position() const = 0;
};

// Is told of each further piece of the file, as it is stored, that has been read.
using OnRead = std::function<void(int64_t bytes)>;

// Refuses a missing file, and a format or encoding that is not read. The records come with `columns` applied.
// `from` is a position() in the same file. Plain and Parquet files seek there; others are unpacked but not parsed.
std::unique_ptr<RecordReader> open_records(
    const std::filesystem::path& file, ReadPosition from = {}, const Columns& columns = {},
    const OnRead& on_read = [](int64_t) {});

// The same for the content of a text file of this name, for tests and fuzzers.
std::unique_ptr<RecordReader> open_records_in(std::string content, const std::string& name);

// The format that a file's name announces, past any .gz or .zst. JSON and Parquet are also told by their content.
enum class NamedFormat { none, json, json_lines, csv, tsv, text, parquet };
NamedFormat named_format(const std::filesystem::path& file);

// Arrow files are told by their content alone: `datasets` leaves scratch files of that extension beside its data.
bool starts_arrow(std::string_view start);

bool is_readme_or_licence(const std::filesystem::path& file);

}  // namespace longhaul::data
