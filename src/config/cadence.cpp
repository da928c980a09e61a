#include "longhaul/config/cadence.hpp"

#include <string>

namespace longhaul {
namespace {

Cadence cadence_of(const std::string& strategy, int64_t steps) {
  return {.by_epoch = strategy == "epoch", .interval = strategy == "epoch" || strategy == "no" ? 0 : steps};
}

std::string evaluation_strategy(const RunConfig& run) {
  if (run.eval_strategy != "auto") return run.eval_strategy;
  return run.eval_steps ? "steps" : run.save_strategy;
}

}  // namespace

Cadence saving_cadence(const RunConfig& run) { return cadence_of(run.save_strategy, run.save_steps); }

Cadence evaluation_cadence(const RunConfig& run) {
  return cadence_of(evaluation_strategy(run), run.eval_steps.value_or(run.save_steps));
}

Cadence logging_cadence(const RunConfig& run) { return cadence_of(run.logging_strategy, run.logging_steps); }

bool evaluates(const RunConfig& run) { return evaluation_strategy(run) != "no"; }

}  // namespace longhaul
