#include "rundir/side_record.hpp"

#include "longhaul/io/files.hpp"

namespace longhaul::rundir {

namespace fs = std::filesystem;

Json read_side_record(const fs::path& file) {
  if (!fs::is_regular_file(file)) return Json::object();
  Json record = json_or_null_from(io::read_file(file));
  if (!record.contains("format_version") || !record["format_version"].is_number_integer()) return Json::object();
  check_format(file, record);
  return record;
}

bool write_side_record(const fs::path& file, Json record) {
  if (fs::exists(file) && read_side_record(file).empty()) return false;
  record["format_version"] = record_format;
  io::write_file_atomically(file, one_line(record) + '\n');
  return true;
}

void remove_side_record(const fs::path& file) {
  if (!read_side_record(file).empty()) fs::remove(file);
}

}  // namespace longhaul::rundir
