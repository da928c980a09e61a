#include "longhaul/rundir/allocations.hpp"

#include <algorithm>
#include <chrono>

#include "longhaul/base/log.hpp"
#include "longhaul/io/files.hpp"
#include "longhaul/rundir/log_reader.hpp"

#include "rundir/file_names.hpp"
#include "rundir/history.hpp"
#include "rundir/records.hpp"

namespace longhaul::rundir {
namespace {

namespace fs = std::filesystem;

Layout layout_from(const Json& record) {
  return {.ranks = known<int>(record, "ranks"),
          .nodes = known<int>(record, "nodes"),
          .mesh = known<std::string>(record, "layout"),
          .device = known<std::string>(record, "device"),
          .recomputation = known<std::string>(record, "recomputation"),
          .reason = known<std::string>(record, "layout_reason"),
          .micro_batch_size = known<int64_t>(record, "micro_batch_size"),
          .estimated_bytes = known<int64_t>(record, "estimated_bytes"),
          .estimated_step_seconds = known<double>(record, "estimated_step_seconds")};
}

Allocation allocation_from(const Json& record) {
  return {known<std::string>(record, "job_id"),
          known<std::string>(record, "host"),
          known<std::string>(record, "lock_token"),
          layout_from(record),
          record.at("start_time"),
          known<double>(record, "end_time"),
          record.at("start_step"),
          record.at("end_step"),
          record.at("state"),
          record.at("reason"),
          known<int64_t>(record, "saved_step")};
}

Allocations read_stored(const fs::path& folder) {
  const fs::path file = folder / allocations_name;
  try {
    if (fs::exists(file)) {
      const Json record = Json::parse(io::read_file(file));
      check_format(file, record);
      Allocations stored{{std::nullopt, record.at("model"), record.at("data_summary")}};
      if (!record.at("last_step").is_null()) stored.subject.last_step = record["last_step"].get<int64_t>();
      if (record.value("given_keys", Json()).is_array()) {
        stored.subject.given_keys = record["given_keys"].get<std::set<std::string>>();
      }
      for (const Json& entry : record.at("allocations")) stored.list.push_back(allocation_from(entry));
      return stored;
    }
  } catch (const Json::exception&) {
    log::warn(file.string(), " is damaged, so the earlier allocations are not known");
  }
  return {};
}

void find_end(Allocation& open, const fs::path& folder, bool is_live) {
  const RunStatus status = read_status(folder);
  const LogLine logged = last_line_with(folder / log_name, "global_step").value_or(LogLine());
  open.end_step = std::max({open.start_step, status.global_step, logged.step});
  open.end_time = is_live ? wall_time() : std::max({open.start_time, status.time, logged.time});
  if (is_live) return;
  // An orderly end that is behind the log is that of another launch, which could not write this record.
  const bool had_last_word =
      status.state == "failed" || (ends_in_order(status.state) && status.global_step >= logged.step);
  open.state = had_last_word ? status.state : "killed";
  open.reason = had_last_word ? status.reason : "";
}

}  // namespace

double wall_time() {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  return static_cast<double>(std::chrono::duration_cast<std::chrono::milliseconds>(now).count()) / 1000;
}

double Allocation::seconds() const { return std::max(0.0, end_time - start_time); }

Json to_record(const Allocation& allocation) {
  const Layout& layout = allocation.layout;
  return {{"job_id", or_null(allocation.job_id)},
          {"host", or_null(allocation.host)},
          {"start_time", allocation.start_time},
          {"end_time", or_null(allocation.end_time)},
          {"start_step", allocation.start_step},
          {"end_step", allocation.end_step},
          {"ranks", or_null(layout.ranks)},
          {"nodes", or_null(layout.nodes)},
          {"layout", or_null(layout.mesh)},
          {"device", or_null(layout.device)},
          {"recomputation", or_null(layout.recomputation)},
          {"micro_batch_size", or_null(layout.micro_batch_size)},
          {"layout_reason", or_null(layout.reason)},
          {"estimated_bytes", or_null(layout.estimated_bytes)},
          {"estimated_step_seconds", or_null(layout.estimated_step_seconds)},
          {"state", allocation.state},
          {"reason", allocation.reason}};
}

Allocations read_allocations(const fs::path& folder, const std::string& live_token) {
  Allocations allocations = read_stored(folder);
  if (allocations.list.empty() || allocations.list.back().state != "running") return allocations;
  Allocation& open = allocations.list.back();
  find_end(open, folder, !live_token.empty() && open.lock_token == live_token);
  return allocations;
}

void write_allocations(const fs::path& folder, const Allocations& allocations) {
  Json list = Json::array();
  for (const Allocation& allocation : allocations.list) {
    list.push_back(to_record(allocation));
    if (allocation.saved_step > 0) list.back()["saved_step"] = allocation.saved_step;
    if (allocation.state == "running") list.back()["lock_token"] = allocation.lock_token;
  }
  const Subject& subject = allocations.subject;
  const Json record{
      {"format_version", record_format},      {"last_step", or_null(subject.last_step)},   {"model", subject.model},
      {"data_summary", subject.data_summary}, {"given_keys", or_null(subject.given_keys)}, {"allocations", list}};
  io::write_file_atomically(folder / allocations_name,
                            record.dump(2, ' ', false, Json::error_handler_t::replace) + '\n');
}

}  // namespace longhaul::rundir
