#pragma once

#include <filesystem>
#include <memory>

#include "longhaul/data/record_reader.hpp"

#include "data/readers/bytes.hpp"

// A reader for each format. `bytes` stand at the start of the file, and the first record is the one at `from`.
namespace longhaul::data {

// An array of records, one a line, or pretty-printed ones in a row.
std::unique_ptr<RecordReader> read_json(Bytes bytes, ReadPosition from, const Columns& columns);

// Each line that is not blank is a record's `text`.
std::unique_ptr<RecordReader> read_text(Bytes bytes, ReadPosition from, const Columns& columns);

}  // namespace longhaul::data
