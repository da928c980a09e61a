#include "longhaul/rundir/run_status.hpp"

#include <algorithm>
#include <cmath>

#include "longhaul/io/files.hpp"
#include "longhaul/rundir/refusal.hpp"

#include "checkpoint/final_model.hpp"
#include "checkpoint/folders.hpp"
#include "checkpoint/manifest.hpp"
#include "rundir/file_names.hpp"
#include "rundir/history.hpp"
#include "rundir/records.hpp"
#include "rundir/run_lock.hpp"

namespace longhaul::rundir {
namespace {

namespace fs = std::filesystem;

// The output_dir that `directory` is or lies in, and the folder of it that is meant.
struct Place {
  fs::path output_dir;
  std::vector<Folder> folders;
  Folder folder;
};

Place locate(const fs::path& directory) {
  if (fs::is_directory(directory) && checkpoint::folder_version(fs::canonical(directory)) && !is_claimed(directory)) {
    const fs::path resolved = fs::canonical(directory);
    const std::vector<Folder> folders = list_folders(resolved.parent_path());
    const auto meant = std::ranges::find(folders, resolved, &Folder::path);
    if (meant != folders.end() && meant->launch) return {resolved.parent_path(), folders, *meant};
  }
  const std::vector<Folder> folders = list_folders(directory);
  return {directory, folders, latest_folder(folders)};
}

// Over the latest lines, evaluations included. Those of the latest allocation serve alone, as its layout may be new.
std::optional<double> seconds_a_step(const fs::path& log, int64_t allocation_start) {
  constexpr int most_lines = 1000;
  double seconds = 0, steps = 0;
  int lines = 0;
  std::optional<LogLine> later;  // a line's mean is over the steps since the line before it
  const auto count_later = [&](int64_t since) {
    seconds += static_cast<double>(later->step - since) * *later->get("step_seconds");
    steps += static_cast<double>(later->step - since);
  };
  read_log_backwards(log, [&](const LogLine& line) {
    const bool is_earlier = later && later->step > allocation_start && line.step <= allocation_start;
    if (!is_earlier) seconds += line.get("eval_seconds").value_or(0);
    if (!line.get("step_seconds")) return ++lines < most_lines;
    if (later) count_later(is_earlier ? allocation_start : line.step);
    later = line;
    return !is_earlier && ++lines < most_lines;
  });
  if (steps == 0 && later) return later->get("step_seconds");
  return steps > 0 ? std::optional(seconds / steps) : std::nullopt;
}

void add_progress(RunOverview& run) {
  run.training = last_line_with(run.log_file, "loss");
  run.evaluation = last_line_with(run.log_file, "eval_loss");
  if (run.training) take_baseline(*run.training);
  run.baseline = read_baseline(run.log_file);
  if (const auto step = run.evaluation ? run.evaluation->get("best_step") : std::nullopt; step > 0) {
    const auto take = [&](const LogLine& line) {
      if (static_cast<double>(line.step) == step) run.best = line;
      return static_cast<double>(line.step) > step;
    };
    read_log_backwards(run.log_file, take, R"("eval_loss")");
  }
  const auto& [subject, list] = run.allocations;
  run.last_step = subject.last_step;
  if (const auto expected = run.training ? run.training->get("expected_last_step") : std::nullopt; expected > 0) {
    run.last_step = std::llround(*expected);
  }
  // status.json is some seconds behind the log.
  const int64_t reached =
      list.empty() ? last_line_with(run.log_file, "global_step").value_or(LogLine()).step : list.back().end_step;
  run.global_step = std::max(run.global_step, reached);
  if (list.empty()) return;
  if (run.state == "finished") {
    run.seconds_left = 0;
  } else if (const auto pace = seconds_a_step(run.log_file, list.back().start_step); pace >= 0 && run.last_step) {
    const int64_t from = list.back().state == "running" ? run.global_step : run.checkpoint_step;
    run.seconds_left = *pace * static_cast<double>(std::max<int64_t>(0, *run.last_step - from));
  }
}

// One that is not there at all has been put to use elsewhere, and one that cannot be read may be another user's.
void check_final(RunStatus& run, const Folder& folder, const std::vector<fs::path>& checkpoints) {
  const fs::path final = folder.path / final_name;
  try {
    if (!fs::exists(final)) return;
    const auto flaw = checkpoint::flaw_of_model(final, source_of_final(folder, checkpoints));
    if (!flaw) return;
    run.state = "failed";
    run.reason = str(final_name, "/ ", *flaw, checkpoints.empty() ? "" : "; the same command writes it again");
  } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch): see above
  }
}

Json line_record(const std::optional<LogLine>& line) {
  if (!line) return {};
  Json record{{"global_step", line->step}};
  for (const auto& [name, value] : line->values) {
    const bool is_whole = std::abs(value) < 1e15 && value == std::round(value);
    if (name.find('/') == std::string::npos) record[name] = is_whole ? Json(std::llround(value)) : Json(value);
    if (name.starts_with(kDatasetLoss)) record["eval_dataset_loss"][name.substr(kDatasetLoss.size())] = value;
  }
  return record;
}

}  // namespace

RunOverview read_run_status(const fs::path& directory) {
  // Asked first, so that a run which ends in order meanwhile is not taken for killed.
  std::optional<Holder> holder = live_holder(locate(directory).output_dir);
  const Place place = locate(directory);
  const bool is_latest = place.folder.version == latest_folder(place.folders).version;
  if (!is_latest) holder.reset();

  RunOverview run{read_status(place.folder.path)};
  if (holder) {
    run.state = "running";
    run.reason = "";
    run.holder = holder->description;
  } else if (run.state == "running") {
    run.state = "failed";
    run.reason = "the job was killed, or ended without a word";
    run.was_killed = true;
  }
  const std::vector<fs::path> checkpoints = trace_lineage(place.folders, place.folder.version).checkpoints;
  if (run.state == "finished") check_final(run, place.folder, checkpoints);
  if (const std::string refusal = read_refusal(place.output_dir); !refusal.empty() && !holder && is_latest) {
    if (run.state != "finished") run.state = "failed";
    run.reason = refusal;
    run.was_killed = false;
  }
  for (const fs::path& checkpoint : checkpoints) {
    if (checkpoint::condition_of(checkpoint) != checkpoint::Condition::resumable) continue;
    run.checkpoint = checkpoint;
    run.checkpoint_step = *checkpoint::checkpoint_step(checkpoint);
    break;
  }
  run.global_step = std::max(run.global_step, run.checkpoint_step);
  run.log_file = place.folder.path / log_name;
  run.args_file = place.folder.path / args_name;
  run.allocations = read_allocations(place.folder.path, holder ? holder->token : "");
  add_progress(run);
  return run;
}

// The job scripts take the first match of a name for the run's and the last for the latest allocation's.
std::string to_json(const RunOverview& run) {
  Json allocations = Json::array();
  for (const Allocation& allocation : run.allocations.list) allocations.push_back(to_record(allocation));
  return one_line({{"state", run.state},
                   {"global_step", run.global_step},
                   {"checkpoint_step", run.checkpoint_step},
                   {"reason", run.reason},
                   {"killed", run.was_killed},
                   {"last_step", or_null(run.last_step)},
                   {"loss", run.training ? or_null(run.training->get("loss")) : Json()},
                   {"seconds_left", or_null(run.seconds_left)},
                   {"checkpoint", or_null(run.checkpoint.string())},
                   {"training", line_record(run.training)},
                   {"evaluation", line_record(run.evaluation)},
                   {"baseline", line_record(run.baseline)},
                   {"best_evaluation", line_record(run.best)},
                   {"allocations", allocations}});
}

std::optional<std::string> request_stop(const fs::path& directory) {
  const std::optional<Holder> holder = live_holder(locate(directory).output_dir);
  if (!holder) return std::nullopt;
  io::write_file(holder->stop_file, "");
  return holder->description;
}

}  // namespace longhaul::rundir
