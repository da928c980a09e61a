#include "store/run_log.hpp"

#include "longhaul/io/files.hpp"

#include "base/json.hpp"

namespace longhaul::store {

namespace fs = std::filesystem;

std::string log_up_to(const fs::path& file, int64_t step) {
  if (step == 0 || !fs::exists(file)) return "";
  const std::string text = io::read_file(file);
  std::string kept;
  for (size_t begin = 0, end = 0; (end = text.find('\n', begin)) != std::string::npos; begin = end + 1) {
    const std::string line = text.substr(begin, end + 1 - begin);
    const Json record = Json::parse(line, nullptr, false);
    const auto logged = record.find("global_step");
    if (logged != record.end() && logged->is_number_integer() && logged->get<int64_t>() <= step) kept += line;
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

void LogWriter::add(const std::string& line) { waiting_ += line.ends_with('\n') ? line : line + '\n'; }

void LogWriter::flush(bool durable) {
  io::File file(file_, io::File::Mode::update);
  const int64_t end = file.size();
  try {
    file.write(end, waiting_.data(), std::ssize(waiting_));
  } catch (const std::system_error&) {
    file.resize(end);
    throw;
  }
  waiting_.clear();
  if (durable) file.finish();
}

}  // namespace longhaul::store
