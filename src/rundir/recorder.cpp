#include "rundir/recorder.hpp"

#include <utility>

#include "longhaul/base/log.hpp"
#include "longhaul/io/files.hpp"

#include "rundir/file_names.hpp"
#include "rundir/history.hpp"

namespace longhaul::rundir {

namespace fs = std::filesystem;

constexpr int64_t lines_between_flushes = 1024;
constexpr size_t most_waiting_event_bytes = 16 << 20;

Recorder::Recorder(fs::path folder, Allocations allocations)
    : folder_(std::move(folder)), allocations_(std::move(allocations)) {}

void Recorder::begin(const std::string& args_json, const std::optional<fs::path>& events) {
  const fs::path log_file = folder_ / log_name;
  or_warn(args_name, [&] { io::write_file_atomically(folder_ / args_name, args_json); });
  or_warn(status_name, [&] { write_status(folder_, {"running", allocations_.list.back().start_step}, true); });
  or_warn(allocations_name, [&] { write_allocations(folder_, allocations_); });
  read_log_backwards(log_file, [&](const LogLine& line) {
    if (line.is_evaluation()) evaluated_step_ = line.step;
    return !evaluated_step_ && line.step >= allocations_.list.back().start_step;
  });
  log_.emplace(log_file);
  if (events) {
    events_.emplace(*events);
    int64_t lines = 0;
    read_log(log_file, [&](const LogLine& line) {
      if (events_) events_->add(line);
      if (++lines % lines_between_flushes == 0) flush_events();
    });
  }
  flush(true);
}

void Recorder::move_to(fs::path folder) {
  folder_ = std::move(folder);
  if (log_) log_->move_to(folder_ / log_name);
  events_.reset();  // the next launch writes them all again
}

void Recorder::note_checkpoint(int64_t step) {
  if (std::exchange(allocations_.list.back().saved_step, step) > 0) return;  // it is stored again at the end
  or_warn(allocations_name, [&] { write_allocations(folder_, allocations_); });
}

void Recorder::append_log(const std::string& text) {
  std::optional<LogLine> line = parse_log_line(text);
  // A checkpoint may be from just before its step's evaluation, which the next launch then repeats.
  if (line && line->is_evaluation() && std::exchange(evaluated_step_, line->step) == line->step) return;
  log_->add(text);
  if (events_ && line) {
    if (const std::optional<LogLine> baseline = take_baseline(*line)) events_->add(*baseline);
    events_->add(*line);
  }
  flush(false);
}

void Recorder::set_status(const RunStatus& status) {
  const bool is_last_word = status.state != "running";
  if (is_last_word && log_) flush(true);
  or_warn(status_name, [&] { write_status(folder_, status, is_last_word); });
  if (is_last_word || failing_.contains(allocations_name)) end_allocation(status);
}

void Recorder::end_allocation(const RunStatus& status) {
  Allocation& own = allocations_.list.back();
  own.end_time = wall_time();
  own.end_step = status.global_step;
  own.state = status.state;
  own.reason = status.reason;
  or_warn(allocations_name, [&] { write_allocations(folder_, allocations_); });
}

void Recorder::flush(bool durable) {
  or_warn(log_name, [&] { log_->flush(durable); });
  flush_events();
}

// Rather than fill the memory with events that find no room, it leaves them to the next launch.
void Recorder::flush_events() {
  if (!events_) return;
  or_warn(events_name, [&] { events_->flush(); });
  if (events_->waiting_bytes() > most_waiting_event_bytes) events_.reset();
}

void Recorder::or_warn(std::string_view file, const std::function<void()>& write) {
  try {
    write();
    failing_.erase(file);
  } catch (const std::system_error& error) {
    if (failing_.insert(file).second) log::warn(error.what(), "; going on without it for now");
  }
}

}  // namespace longhaul::rundir
