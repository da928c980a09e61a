#pragma once

#include <filesystem>
#include <memory>
#include <string_view>

#include "longhaul/data/record_reader.hpp"

#include "data/readers/bytes.hpp"

// A reader for each format. `bytes` stand at the start of the file, and the first record is the one at `from`.
namespace longhaul::data {

// An array of records, one a line, or pretty-printed ones in a row.
std::unique_ptr<RecordReader> read_json(Bytes bytes, ReadPosition from, const Columns& columns);

// Each line that is not blank is a record's `text`.
std::unique_ptr<RecordReader> read_text(Bytes bytes, ReadPosition from, const Columns& columns);

// CSV and its kin: a header, and a record a row.
std::unique_ptr<RecordReader> read_table(Bytes bytes, char usual_separator, ReadPosition from, const Columns& columns);

// Whether text starts with a table's header. Spreadsheets save tab-separated tables as .txt.
bool starts_table(std::string_view start, const Columns& columns);

// These two refuse the file in a build without Arrow.
std::unique_ptr<RecordReader> read_arrow(const std::filesystem::path& file, ReadPosition from, const Columns& columns,
                                         const OnRead& on_read);
std::unique_ptr<RecordReader> read_parquet(const std::filesystem::path& file, ReadPosition from, const Columns& columns,
                                           const OnRead& on_read);

}  // namespace longhaul::data
