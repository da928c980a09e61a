#include "app/plan/forecast.hpp"

#include <algorithm>
#include <cmath>

#include "longhaul/base/arithmetic.hpp"
#include "longhaul/base/error.hpp"
#include "longhaul/config/objective.hpp"
#include "longhaul/plan/trained_share.hpp"

#include "train/reference_model.hpp"

namespace longhaul::app {
namespace {

constexpr double kWarningSeconds = 300;  // before the time limit, the batch scripts have a run stop

LayoutChoice choose(const Forecast& forecast, const Workload& work) {
  const Allocation& allocation = forecast.allocation;
  return choose_after(forecast.job.past.shortages, forecast.machine.capacity(allocation.ranks()), work, allocation);
}

// The first release recorded only the mesh and the ZeRO stage.
bool is_same(const rundir::Layout& past, const Layout& layout, const Allocation& allocation) {
  if (past.ranks != allocation.ranks() || past.nodes != allocation.nodes() || past.mesh != layout.describe())
    return false;
  return past.reason.empty() || (past.recomputation == describe_recomputation(layout.fullest()) &&
                                 past.micro_batch_size == layout.batch.micro);
}

Duration step_of(const Forecast& forecast, const Candidate& candidate) {
  Duration step{.step_seconds = candidate.time.total()};
  for (const rundir::Pace& pace : forecast.job.past.paces) {
    if (!forecast.machine.is_like(pace.layout.device)) continue;
    if (is_same(pace.layout, candidate.layout, forecast.allocation)) {
      return {.source = Duration::Source::measured, .step_seconds = pace.step_seconds};
    }
    if (step.source == Duration::Source::estimated && pace.layout.estimated_step_seconds > 0) {
      step = {.source = Duration::Source::scaled,
              .step_seconds = step.step_seconds * pace.step_seconds / pace.layout.estimated_step_seconds};
    }
  }
  return step;
}

// The time in which the reference scores a step's rows, in steps. Under KTO it takes each example's second sequence
// too, as does the step.
double reference_share(const Workload& work, const StepTime& step) {
  const ModelSpec reference = train::reference_spec(work).model;
  const TrainedShare trained = trained_share(work.model, work.tuning());
  const double mismatches = rates_answers(work.run) ? 1 : 0;
  double scoring = 0, training = 0;
  for (const RowSize& size : work.rows.sample) {
    scoring += (1 + mismatches) * kForwardShare * model_flops(reference, size);
    training += tuned_flops(work.model, trained, size) + mismatches * kForwardShare * model_flops(work.model, size);
  }
  return scoring / training * (1 - step.recomputation / step.total());
}

}  // namespace

Forecast::Forecast(const Job& of, const Machine& on, int ranks)
    : job(of),
      machine(on),
      allocation(on.allocation(ranks)),
      work(of.on(allocation)),
      steps(of.steps(work.global_batch)) {
  try {
    choice = choose(*this, work);
  } catch (const InputError& error) {
    const std::optional<Candidate> other = suggestion();
    if (!other) {
      const Workload freed = without_layout_keys(work);
      refuse(error.what(), ". Even with the layout keys left at auto, ",
             describe_misfit(freed, allocation, choose(*this, freed)));
    }
    std::vector<std::string> keys;
    for (const auto& [key, value] : other->layout.keys()) keys.push_back(str(key, ": ", value));
    refuse(error.what(), ". Suggestion: remove the layout keys, and ", allocation.describe(), " take ",
           other->layout.describe(), " (", join(keys), ')');
  }
}

Duration Forecast::duration(const Candidate& candidate, double time_limit) const {
  Duration whole = step_of(*this, candidate);
  if (!steps) return whole;
  auto left = static_cast<double>(std::max<int64_t>(0, *steps - job.past.steps_done));
  if (needs_reference(work.run) && job.rows && job.past.steps_done == 0) {  // it scores each row that will train
    left += reference_share(work, candidate.time) *
            std::min(left, static_cast<double>(divide_up(*job.rows, work.global_batch)));
  }
  whole.seconds_left = left * whole.step_seconds;
  const double steps_each = std::floor((time_limit - std::min(kWarningSeconds, time_limit / 2)) / whole.step_seconds);
  if (steps_each >= 1) whole.allocations = std::llround(std::ceil(left / steps_each));
  return whole;
}

std::optional<Candidate> Forecast::suggestion() const {
  const Workload freed = without_layout_keys(work);
  const bool is_known = !choice.candidates.empty() && to_json(freed.run) == to_json(work.run);
  const Candidate best = is_known ? choice.taken() : choose(*this, freed).taken();
  return best.fits ? std::optional(best) : std::nullopt;
}

}  // namespace longhaul::app
