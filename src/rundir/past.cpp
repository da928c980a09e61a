#include "longhaul/rundir/past.hpp"

#include <algorithm>

#include "longhaul/rundir/log_reader.hpp"
#include "longhaul/rundir/memory_record.hpp"

#include "checkpoint/folders.hpp"
#include "rundir/file_names.hpp"
#include "rundir/history.hpp"

namespace longhaul::rundir {
namespace {

namespace fs = std::filesystem;

// An allocation's lines in the log.
struct Timed {
  int64_t last_step = 0, steps = 0;
  double seconds = 0;
  int lines = 0;

  // A line's mean is over the steps since the line before it. The first has the warm-up, so it counts only if alone.
  void add(int64_t step, double step_seconds) {
    if (++lines == 2) *this = {.last_step = last_step, .lines = lines};
    steps += step - last_step;
    seconds += static_cast<double>(step - last_step) * step_seconds;
    last_step = step;
  }
};

std::vector<Pace> read_paces(const fs::path& folder) {
  const std::vector<Allocation> allocations = read_allocations(folder).list;
  std::vector<Timed> timed(allocations.size());
  for (size_t index = 0; index < timed.size(); ++index) timed[index].last_step = allocations[index].start_step;
  read_log(folder / log_name, [&](const LogLine& line) {
    // A launch cuts the log back to its start, so a line is of the last that began before it.
    const auto owner = std::find_if(allocations.rbegin(), allocations.rend(), [&](const Allocation& allocation) {
      return allocation.layout.ranks > 0 && allocation.start_step < line.step;
    });
    if (owner == allocations.rend()) return;
    Timed& own = timed[allocations.rend() - owner - 1];
    if (const auto seconds = line.get("step_seconds"); seconds > 0) own.add(line.step, *seconds);
    if (const auto seconds = line.get("eval_seconds"); seconds > 0) own.seconds += *seconds;
  });
  std::vector<Pace> paces;
  for (size_t index = timed.size(); index-- > 0;) {
    const Timed& own = timed[index];
    if (own.steps <= 0) continue;
    paces.push_back({.layout = allocations[index].layout,
                     .steps = own.steps,
                     .step_seconds = own.seconds / static_cast<double>(own.steps)});
  }
  return paces;
}

std::optional<checkpoint::Manifest> newest_resumable(const std::vector<fs::path>& checkpoints) {
  for (const fs::path& directory : checkpoints) {
    if (checkpoint::condition_of(directory) != checkpoint::Condition::resumable) continue;
    try {
      return checkpoint::Checkpoint(directory).manifest();
    } catch (const InputError&) {  // NOLINT(bugprone-empty-catch): a launch too would pass over it
    }
  }
  return std::nullopt;
}

}  // namespace

Past read_past(const RunConfig& config) {
  Continued run = find_continued(config).value_or(Continued());
  Past past{.steps_done = run.status.state == "finished" ? run.status.global_step : 0,
            .checkpoints = std::ssize(run.checkpoints)};
  if (trains_alike(run.folder.launch, config)) past.paces = read_paces(run.folder.path);
  if (std::error_code ignored; fs::is_directory(config.output_dir, ignored)) {
    past.shortages = read_memory_record(config.output_dir).shortages;
  }
  if (const std::optional<fs::path> named = named_checkpoint(config)) run.checkpoints.push_back(*named);
  past.resumed = newest_resumable(run.checkpoints);
  if (past.resumed) past.steps_done = std::max(past.steps_done, past.resumed->progress.step);
  return past;
}

}  // namespace longhaul::rundir
