#include <iostream>

#include "longhaul/app/commands.hpp"
#include "longhaul/base/log.hpp"
#include "longhaul/base/terminal.hpp"
#include "longhaul/checkpoint/room.hpp"
#include "longhaul/cluster/agree.hpp"
#include "longhaul/plan/timeline.hpp"
#include "longhaul/plan/warnings.hpp"

#include "app/arguments.hpp"
#include "app/plan/output.hpp"

namespace longhaul::app {
namespace {

void warn_as_train_would(const Forecast& forecast, const Json& plan) {
  const Job& job = forecast.job;
  const Workload& work = forecast.work;
  const double final_bytes = job.check_weights();
  warn_of_few_rows(work.run, job.rows, work.global_batch);
  if (!forecast.choice.overruled.empty()) log::warn(forecast.choice.overruled, ", so a launch chooses its own layout");
  for (const std::string& warning : warnings_of(work, forecast.choice.taken().layout)) log::warn(warning);
  if (!plan["misfit"].is_null()) log::warn(plan["misfit"].get<std::string>());
  const int64_t steps_left = forecast.steps.value_or(Timeline::kUnscheduled) - job.past.steps_done;
  if (work.run.output_dir.empty() || steps_left <= 0) return;
  checkpoint::warn_of_later_saves(work.run, work.run.output_dir,
                                  {.steps = steps_left,
                                   .present = job.past.checkpoints,
                                   .checkpoint_bytes = static_cast<double>(job.checkpoint_bytes()),
                                   .final_bytes = final_bytes});
}

// Of a range, the plan proper is for the fewest nodes that will do, or else the most that are possible.
Json make_plan(const Job& job, const Machine& machine, const std::vector<int>& rank_counts, double time_limit) {
  std::optional<Forecast> shown;
  Json table = Json::array();
  for (const int ranks : rank_counts) {
    try {
      Forecast forecast(job, machine, ranks);
      table.push_back(table_row(forecast, time_limit));
      if (!shown || !shown->choice.taken().fits) shown.emplace(std::move(forecast));
    } catch (const InputError& error) {
      if (!shown && ranks == rank_counts.back()) throw;
      table.push_back(refused_row(machine.allocation(ranks), error.what()));
    }
  }
  Json plan = plan_json(*shown, time_limit);
  if (rank_counts.size() > 1) plan["table"] = table;
  warn_as_train_would(*shown, plan);
  return plan;
}

}  // namespace

ExitCode plan(CommandLine line, const cluster::Cluster& cluster) {
  bool as_json = false;
  std::optional<MachineFlags> flags;
  std::optional<Job> job;
  std::optional<Machine> machine;
  std::vector<int> rank_counts;
  cluster::agree(cluster.world(), "reading the config", [&] {
    as_json = take_switch(line, "json");
    flags.emplace(line);
    const std::vector<rundir::Pace>& paces = job.emplace(line).past.paces;
    machine.emplace(*flags, job->work.run, paces.empty() ? "" : paces.front().layout.device);
    rank_counts = flags->rank_counts(machine->ranks_per_node());
  });
  job->measure_data(cluster);
  cluster::agree(cluster.world(), "planning", [&] {
    if (!cluster.world().is_root()) return;
    const Json json = make_plan(*job, *machine, rank_counts, flags->time_limit);
    std::cout << (as_json ? printable(json.dump(2)) + '\n' : plan_text(json));
  });
  return ExitCode::finished;
}

}  // namespace longhaul::app
