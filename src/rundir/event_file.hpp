#pragma once

#include <filesystem>
#include <string>

#include "longhaul/rundir/log_reader.hpp"

namespace longhaul::rundir {

// logging.jsonl as TensorBoard's scalars. Each launch writes the whole log to a new file and empties the earlier ones,
// so the events have no gap and no step twice, however the earlier launches ended.
class EventFile {
 public:
  explicit EventFile(std::filesystem::path directory);

  void add(const LogLine& line);

  // Writes whole events or nothing. What finds no room is kept for the next try.
  void flush();
  size_t waiting_bytes() const { return waiting_.size(); }

 private:
  std::filesystem::path directory_, file_;
  std::string waiting_;
};

}  // namespace longhaul::rundir
