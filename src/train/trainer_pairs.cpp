// The trainer's passes over rows of pairs.
#include <ATen/ops/tensor.h>

#include <algorithm>

#include "longhaul/config/objective.hpp"
#include "longhaul/objective/preference.hpp"
#include "longhaul/train/trainer.hpp"

#include "train/portions.hpp"

namespace longhaul::train {
namespace {

constexpr double kTrainingCost = 3;  // in forward passes

}  // namespace

std::optional<at::Tensor> Trainer::score_on_device(const Course& course, const StepRows& rows,
                                                   const Interruption& interruption) {
  objective::Scoring scoring(rows.sizes, course.sides == Sides::both ? 2 : 1, device_);
  if (!carry_out(course, rows, scoring, make_totals(scoring), interruption)) return std::nullopt;
  if (decoder_.head && groups_.replicas.all().size() > 1) groups_.replicas.all().all_reduce(scoring.terms()).wait();
  return scoring.terms();
}

std::optional<std::vector<double>> Trainer::score_sound(const StepRows& rows, const Interruption& interruption) {
  const std::optional<at::Tensor> scores = score_on_device({.pass = Pass::evaluation}, rows, interruption);
  if (!scores) return std::nullopt;
  const at::Tensor host = device_.host_buffer(scores->sizes(), at::kDouble);
  device_.copy(host, *scores).wait();
  transport_.synchronize();
  std::vector<double> values(host.numel());
  if (decoder_.head && groups_.replicas.all().rank() == 0 && groups_.tensor->rank() == 0) {
    std::copy_n(host.data_ptr<double>(), values.size(), values.begin());
  }
  ranks_.sum("sharing the scores", values);
  return values;
}

// Broken pictures may leave a step without a pair, and so without a score.
bool Trainer::scores_reference(const StepRows& rows) const {
  return needs_reference(work_.run) && rows.reference.empty() &&
         std::ranges::any_of(rows.sizes, [](const RowSize& size) { return size.pairs > 0; });
}

std::vector<Sides> Trainer::courses_of(const StepRows& rows) const {
  std::vector<Sides> courses;
  if (scores_reference(rows)) courses.push_back(Sides::both);
  if (rates_answers(work_.run)) courses.push_back(Sides::second);
  courses.push_back(trained_sides(work_.run));
  return courses;
}

std::optional<StepResult> Trainer::run_pairs(Pass pass, const StepRows& rows, const Interruption& interruption) {
  const RunConfig& config = work_.run;
  const bool scores = scores_reference(rows), rates = rates_answers(config);
  if (scores && !work_.frozen) fail("these rows lack the reference's scores");
  const double main_cost = pass == Pass::training ? kTrainingCost : 1;
  Portions portions(interruption, main_cost + (scores ? 1 : 0) + (rates ? 1 : 0));
  const auto score_first = [&](const Course& course, at::Tensor& into) {
    const auto work = [&] { into = score_on_device(course, rows, portions.next(1)).value_or(at::Tensor()); };
    pass == Pass::training ? timers_.time(Phase::forward, work) : work();
    return into.defined();
  };

  objective::Preference::Pass given{.sizes = rows.sizes};
  if (needs_reference(config) && !scores) {
    given.reference = device_.upload(at::tensor(rows.reference, at::kDouble)).view({std::ssize(rows.reference) / 2, 2});
  }
  if (scores && !score_first({.pass = Pass::frozen}, given.reference)) return std::nullopt;
  if (rates && !score_first({.pass = Pass::evaluation, .sides = Sides::second}, given.mismatched)) return std::nullopt;

  objective::Preference preference(config, given, {groups_.ulysses.get(), groups_.ring.get()}, device_);
  std::optional<StepResult> result = run(pass, rows, preference, portions.next(main_cost));
  if (!result) return std::nullopt;
  objective::Preference::complete(result->metrics);
  result->tokens = result->targets = 0;
  for (const RowSize& size : rows.sizes) {
    result->tokens += size.tokens - (rates ? size.second_tokens : 0);
    result->targets += size.chosen_targets;
  }
  return result;
}

}  // namespace longhaul::train
