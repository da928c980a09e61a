#include "longhaul/rundir/memory_record.hpp"

#include <algorithm>
#include <cmath>
#include <system_error>

#include "longhaul/cluster/oom_kills.hpp"
#include "longhaul/rundir/refusal.hpp"

#include "cluster/process.hpp"
#include "rundir/history.hpp"
#include "rundir/side_record.hpp"

namespace longhaul::rundir {
namespace {

namespace fs = std::filesystem;

constexpr const char* memory_name = "memory.json";

const char* name_of(Memory memory) { return memory == Memory::gpu ? "gpu" : "host"; }
Memory memory_named(const Json& name) { return name == "gpu" ? Memory::gpu : Memory::host; }

Json bytes_record(const MemoryBytes& bytes) {
  return {{"gpu", std::llround(bytes.gpu)}, {"host", std::llround(bytes.host)}};
}
MemoryBytes bytes_from(const Json& record) { return {.gpu = record.at("gpu"), .host = record.at("host")}; }

Json use_record(const MemoryUse& use, std::optional<Memory> lacked) {
  return {{"lacked", lacked ? Json(name_of(*lacked)) : Json()},
          {"ranks", use.ranks},
          {"capacity", bytes_record(use.capacity)},
          {"planned", bytes_record(use.planned)}};
}

MemoryUse use_from(const Json& record) {
  return {.ranks = record.at("ranks"),
          .capacity = bytes_from(record.at("capacity")),
          .planned = bytes_from(record.at("planned"))};
}

Json whole_record(const MemoryRecord& record) {
  Json whole{{"shortages", Json::array()}, {"latest", nullptr}};
  for (const Shortage& one : record.shortages) whole["shortages"].push_back(use_record(one.use, one.memory));
  if (const std::optional<Attempt>& latest = record.latest) {
    whole["latest"] = use_record(latest->use, latest->lacked);
    whole["latest"].update({{"slurm_launch", latest->slurm_launch},
                            {"time", latest->time},
                            {"start_step", latest->start_step},
                            {"end_step", or_null(latest->end_step)},
                            {"saves_in_background", latest->saves_in_background},
                            {"oom_kills", latest->oom_kills}});
  }
  return whole;
}

MemoryRecord record_from(const Json& whole) try {
  MemoryRecord record;
  for (const Json& one : whole.at("shortages")) {
    record.shortages.push_back({.memory = memory_named(one.at("lacked")), .use = use_from(one)});
  }
  if (const Json& latest = whole.at("latest"); !latest.is_null()) {
    record.latest = {.slurm_launch = latest.at("slurm_launch"),
                     .time = latest.at("time"),
                     .use = use_from(latest),
                     .start_step = latest.at("start_step"),
                     .saves_in_background = latest.at("saves_in_background"),
                     .oom_kills = latest.at("oom_kills")};
    if (!latest.at("end_step").is_null()) record.latest->end_step = latest["end_step"].get<int64_t>();
    if (!latest.at("lacked").is_null()) record.latest->lacked = memory_named(latest["lacked"]);
  }
  return record;
} catch (const Json::exception&) {
  return {};
}

}  // namespace

bool Attempt::saw_oom_kill_here() const {
  const std::optional<cluster::OomKills> now = cluster::read_oom_kills();
  return now && oom_kills.contains(now->boot_id) && now->count > oom_kills.at(now->boot_id);
}

void MemoryRecord::note_shortage(Memory memory, std::optional<int64_t> step) {
  latest->lacked = memory;
  latest->end_step = step;
  const Json noted = use_record(latest->use, memory);
  std::erase_if(shortages, [&](const Shortage& earlier) { return use_record(earlier.use, earlier.memory) == noted; });
  shortages.push_back({.memory = memory, .use = latest->use});
}

std::string this_slurm_launch() {
  const std::optional<int64_t> job = cluster::environment_number("SLURM_JOB_ID");
  return job ? str(*job, '.', cluster::environment_number("SLURM_RESTART_COUNT").value_or(0)) : "";
}

std::string to_text(const MemoryRecord& record) { return one_line(whole_record(record)); }

MemoryRecord memory_record_from(std::string_view text) { return record_from(json_or_null_from(text)); }

MemoryRecord read_memory_record(const fs::path& output_dir) {
  return record_from(read_side_record(output_dir / memory_name));
}

bool write_memory_record(const fs::path& output_dir, const MemoryRecord& record) try {
  if (record.latest || !record.shortages.empty()) {
    return write_side_record(output_dir / memory_name, whole_record(record));
  }
  remove_side_record(output_dir / memory_name);
  return true;
} catch (const std::system_error&) {
  return false;
}

std::optional<std::string> record_memory_kill(const fs::path& output_dir, bool is_certain) {
  MemoryRecord record = read_memory_record(output_dir);
  const std::optional<Attempt>& latest = record.latest;
  // A launch that was killed before it chose a layout leaves the attempt of an earlier one.
  const std::string here = this_slurm_launch();
  if (!latest || latest->lacked || (!here.empty() && latest->slurm_launch != here)) return std::nullopt;
  if (!is_certain && !latest->saw_oom_kill_here()) return std::nullopt;
  const RunOverview run = read_run_status(output_dir);
  if (run.state == "running") return std::nullopt;

  // One that was killed while it loaded the weights has no allocation.
  const std::vector<Allocation>& allocations = run.allocations.list;
  const bool has_begun = !allocations.empty() && allocations.back().end_time >= latest->time;
  record.note_shortage(Memory::host, has_begun ? run.global_step : latest->start_step);
  if (!write_memory_record(output_dir, record)) fail("cannot write ", (output_dir / memory_name).string());
  std::string reason = str("killed for lack of host memory. ", kPlansWithLess);
  if (has_begun) {
    write_status(run.log_file.parent_path(), {.state = "failed", .global_step = run.global_step, .reason = reason},
                 true);
  } else {
    record_refusal(output_dir, ExitCode::failed, reason);
  }
  return reason;
}

}  // namespace longhaul::rundir
