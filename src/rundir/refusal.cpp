#include "longhaul/rundir/refusal.hpp"

#include <exception>
#include <optional>

#include "checkpoint/folders.hpp"
#include "cluster/process.hpp"
#include "rundir/history.hpp"
#include "rundir/side_record.hpp"

namespace longhaul::rundir {
namespace {

namespace fs = std::filesystem;

constexpr const char* refusal_name = "refusal.json";

// A refusal notes the status that it follows, so that no two hosts' clocks are compared.
double latest_status_time(const fs::path& output_dir) {
  const std::vector<Folder> folders = list_folders(output_dir);
  return read_status(latest_folder(folders).path).time;
}

}  // namespace

void record_refusal(const fs::path& output_dir, ExitCode code, const std::string& message) try {
  if (output_dir.empty()) return;
  const std::optional<int64_t> job = cluster::environment_number("SLURM_JOB_ID");
  const double status_time = latest_status_time(output_dir);
  if (!job && status_time == 0 && read_side_record(output_dir / refusal_name).empty()) return;
  if (code == ExitCode::bad_input) fs::create_directories(output_dir);  // after a failure it may be on a missing mount
  const std::string reason = str(job ? str("job ", *job) : "a launch", " on ", cluster::host_name(),
                                 code == ExitCode::bad_input ? " was refused: " : " could not start: ", message);
  write_side_record(output_dir / refusal_name,
                    {{"reason", reason}, {"time", wall_time()}, {"status_time", status_time}});
} catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the message is printed in any case
}

void clear_refusal(const fs::path& output_dir) try {
  remove_side_record(output_dir / refusal_name);
} catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a later status outdates it
}

std::string read_refusal(const fs::path& output_dir) {
  const Json record = read_side_record(output_dir / refusal_name);
  const bool is_latest = record.contains("status_time") && record["status_time"] == latest_status_time(output_dir);
  return is_latest ? known<std::string>(record, "reason") : "";
}

}  // namespace longhaul::rundir
