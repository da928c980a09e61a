#include "longhaul/data/record_reader.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <string_view>
#include <utility>

#include "longhaul/base/error.hpp"

#include "base/paths.hpp"
#include "data/readers/formats.hpp"

namespace longhaul::data {
namespace {

void refuse_other_formats(Bytes& bytes, NamedFormat format) {
  const std::string_view start = bytes.ahead().substr(0, 512);
  const auto refuse_as = [&](std::string_view what, std::string_view fix) {
    refuse(bytes.name(), " is ", what, "; ", fix);
  };
  if (start.starts_with("PK\x03\x04") || start.starts_with("\xD0\xCF\x11\xE0")) {
    refuse_as("a zip archive or a spreadsheet", "unpack it, or save the sheet as CSV");
  }
  if (start.starts_with("BZh") && start.find("1AY&SY") == 4) refuse_as("compressed with bzip2", "use gzip or zstd");
  if (start.starts_with("\xFD\x37zXZ")) refuse_as("compressed with xz", "use gzip or zstd");
  if (starts_arrow(start)) refuse_as("an Arrow file, and compressed", "unpack it");
  if (start.starts_with("PAR1\x15")) refuse_as("a compressed Parquet file", "unpack it");
  if (start.starts_with("version https://git-lfs")) refuse_as("a Git LFS pointer", "run git lfs pull");
  const size_t zero = start.find('\0');
  if (zero == std::string_view::npos) return;
  if (start.find("ustar") == 257) refuse_as("a tar archive", "unpack it, and name the directory");
  // A zero further into JSON costs only its record.
  const char first = start[std::min(start.find_first_not_of(kBlanks), zero)];
  if (zero < 4 || (format != NamedFormat::json_lines && first != '{' && first != '[')) {
    refuse_as(str("not text in UTF-8 or UTF-16: line ", std::ranges::count(start.substr(0, zero), '\n') + 1,
                  " has a zero byte"),
              "remove it, or convert the file with iconv -t UTF-8");
  }
}

// Whether text opens an object, or an array of them, as prose and tables do not.
bool opens_json_record(std::string_view start) {
  std::string marks;
  for (size_t at = 0; at < start.size() && marks.size() < 3; ++at) {
    if (kBlanks.find(start[at]) == std::string_view::npos) marks += start[at];
  }
  return marks.starts_with("{\"") || marks == "[{\"";
}

// A table's first column may be called PAR1, but no text goes on with a control character.
bool is_parquet(const std::filesystem::path& file, const std::string& start) {
  return start.starts_with("PAR1") && (start[4] == '\x15' || named_format(file) == NamedFormat::parquet);
}

std::unique_ptr<RecordReader> read_content(std::unique_ptr<ByteSource> source, const std::string& name,
                                           ReadPosition from, const Columns& columns) {
  const NamedFormat format = named_format(name);
  Bytes bytes(decoded(std::move(source), name), name);
  refuse_other_formats(bytes, format);
  if (bytes.peek() == Bytes::kEnd) refuse(name, " is empty");
  if (!opens_json_record(bytes.ahead())) {
    if (format == NamedFormat::parquet) refuse(name, " is not a Parquet file: it does not start with PAR1");
    if (format == NamedFormat::csv) return read_table(std::move(bytes), ',', from, columns);
    if (format == NamedFormat::tsv || (format == NamedFormat::text && starts_table(bytes.ahead(), columns))) {
      return read_table(std::move(bytes), '\t', from, columns);
    }
    if (format == NamedFormat::text) return read_text(std::move(bytes), from, columns);
  }
  const int first = bytes.skip_blanks();
  if (first == Bytes::kEnd) refuse(name, " is empty");
  if (first != '[' && first != '{' && format != NamedFormat::json_lines) {
    refuse(name, " is neither a JSON array nor JSON Lines: line ", bytes.line(), " does not start with [ or {. ",
           "Remove any title, comment or code fence; or, for a table or text, end its name in .csv, .tsv or .txt");
  }
  return read_json(std::move(bytes), from, columns);
}

}  // namespace

bool starts_arrow(std::string_view start) {
  return start.starts_with(std::string_view("ARROW1\0", 7)) || start.starts_with("\xFF\xFF\xFF\xFF");
}

bool is_readme_or_licence(const std::filesystem::path& file) {
  const std::string stem = plain_name(file.stem().string());
  return stem == "readme" || stem == "license";
}

NamedFormat named_format(const std::filesystem::path& file) {
  static const std::map<std::string, NamedFormat> formats{
      {".json", NamedFormat::json}, {".jsonl", NamedFormat::json_lines}, {".ndjson", NamedFormat::json_lines},
      {".csv", NamedFormat::csv},   {".tsv", NamedFormat::tsv},          {".tab", NamedFormat::tsv},
      {".txt", NamedFormat::text},  {".text", NamedFormat::text},        {".parquet", NamedFormat::parquet},
      {".pq", NamedFormat::parquet}};
  std::string extension = plain_name(file.extension().string());
  // The last two cannot be read, and so are refused by name and not passed over in a directory.
  if (extension == ".gz" || extension == ".zst" || extension == ".zstd" || extension == ".bz2" || extension == ".xz") {
    extension = plain_name(file.stem().extension().string());
  }
  const auto known = formats.find(extension);
  return known == formats.end() ? NamedFormat::none : known->second;
}

std::unique_ptr<RecordReader> open_records(const std::filesystem::path& file, ReadPosition from, const Columns& columns,
                                           const OnRead& on_read) {
  const auto status = examine_path(file);
  if (std::filesystem::is_directory(status)) refuse(file.string(), " is a directory, not a file");
  if (std::filesystem::is_other(status)) refuse(file.string(), " is a pipe or device; save it to a file");
  const std::string start = read_input(file, 8);
  if (is_parquet(file, start)) return read_parquet(file, from, columns, on_read);
  if (starts_arrow(start)) return read_arrow(file, from, columns, on_read);
  return read_content(file_source(file, on_read), file.string(), from, columns);
}

std::unique_ptr<RecordReader> open_records_in(std::string content, const std::string& name) {
  return read_content(memory_source(std::move(content)), name, {}, {});
}

}  // namespace longhaul::data
