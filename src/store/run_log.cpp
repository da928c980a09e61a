#include "store/run_log.hpp"

#include "longhaul/io/files.hpp"
#include "longhaul/store/log_reader.hpp"

namespace longhaul::store {

namespace fs = std::filesystem;

std::string log_up_to(const fs::path& file, int64_t step) {
  if (step == 0 || !fs::exists(file)) return "";
  const std::string text = io::read_file(file);
  std::string kept;
  for (size_t begin = 0, end = 0; (end = text.find('\n', begin)) != std::string::npos; begin = end + 1) {
    const std::string_view line = std::string_view(text).substr(begin, end + 1 - begin);
    if (const std::optional<LogLine> logged = parse_log_line(line); logged && logged->step <= step) kept += line;
  }
  return kept;
}

void cut_log(const fs::path& file, int64_t step) {
  if (!fs::exists(file)) return;
  const std::string kept = log_up_to(file, step);
  if (io::read_file(file).starts_with(kept)) {
    fs::resize_file(file, kept.size());
  } else {
    io::write_file_atomically(file, kept);
  }
}

void append_whole(const fs::path& file, std::string_view bytes) {
  io::File out(file, io::File::Mode::update);
  const int64_t end = out.size();
  try {
    out.write(end, bytes.data(), std::ssize(bytes));
  } catch (const std::system_error&) {
    out.resize(end);
    throw;
  }
}

void LogWriter::add(const std::string& line) { waiting_ += line.ends_with('\n') ? line : line + '\n'; }

void LogWriter::flush(bool durable) {
  append_whole(file_, waiting_);
  waiting_.clear();
  if (durable) io::File(file_, io::File::Mode::update).finish();
}

}  // namespace longhaul::store
