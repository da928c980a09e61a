#include "rundir/run_log.hpp"

#include <cerrno>
#include <vector>

#include "longhaul/io/files.hpp"
#include "longhaul/rundir/log_reader.hpp"

#include "rundir/lines.hpp"
#include "rundir/records.hpp"

namespace longhaul::rundir {
namespace {

namespace fs = std::filesystem;

// A kill leaves the beginning of a line, and a crash of the machine leaves zeros.
bool is_debris(std::string_view line) {
  constexpr std::string_view beginning = R"({"global_step":)";
  const bool is_torn = !line.ends_with('\n') && (line.starts_with(beginning) || beginning.starts_with(line));
  return is_torn || line.find('\0') != std::string_view::npos;
}

}  // namespace

void cut_log(const fs::path& file, int64_t step) {
  if (!fs::exists(file)) return;
  int64_t end = 0;
  std::vector<std::string> foreign;  // the last first
  const bool was_read = read_lines_backwards(file, "", [&](std::string_view line, int64_t offset) {
    if (is_debris(line)) return true;
    if (!bears_format_version(line)) {
      foreign.emplace_back(line);
      return true;
    }
    const std::optional<LogLine> logged = step > 0 ? parse_log_line(line) : std::nullopt;
    if (!logged || logged->step > step) return true;
    end = offset + std::ssize(line);
    return false;
  });
  if (!was_read) throw std::system_error(EIO, std::generic_category(), "cannot read " + file.string());
  fs::resize_file(file, end);
  if (foreign.empty()) return;
  LogWriter writer(file);
  for (auto line = foreign.rbegin(); line != foreign.rend(); ++line) writer.add(*line);
  writer.flush(true);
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

}  // namespace longhaul::rundir
