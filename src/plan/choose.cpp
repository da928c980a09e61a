#include "longhaul/plan/choose.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "longhaul/base/error.hpp"

#include "plan/search.hpp"

namespace longhaul {
namespace {

constexpr size_t kCandidates = 5;

RunConfig without_sizes(RunConfig run) {
  run.sequence_parallel_size = run.context_parallel_size = std::nullopt;
  run.tensor_model_parallel_size = run.pipeline_model_parallel_size = run.expert_model_parallel_size = std::nullopt;
  return run;
}

std::string against(const Found& other, const Found& taken) {
  if (!other.is_under_ceiling()) return "would not fit";
  const Candidate& candidate = other.candidate;
  if (candidate.layout.mesh.size(Axis::data) > candidate.layout.batch.global) return "would leave ranks without a row";
  const double more = 100 * (candidate.time.total() / taken.candidate.time.total() - 1);
  return more < 1 ? "would be about as fast" : str("would take ", fixed(more, 0), "% longer");
}

std::string reason_for(const std::vector<Found>& found, const Workload& work, Search& search) {
  const Found& taken = found.front();
  if (!taken.is_under_ceiling()) {
    return taken.candidate.fits ? "it needs the least memory" : "nothing fits, and it needs the least memory";
  }
  if (gives_sizes(work.run)) return "the sizes are given, and the rest is the fastest that fits";
  const Mesh& mesh = taken.candidate.layout.mesh;
  std::string reason = "it is estimated to be the fastest that fits";
  if (mesh.size(Axis::data) < mesh.ranks() || mesh.experts > 1) {
    const Found plain = search.best_on({{1, mesh.ranks(), 1, 1, 1}});
    return str(reason, "; data parallelism alone ", against(plain, taken));
  }
  if (found.size() == 1) return reason;
  return str(reason, "; the next, ", found[1].candidate.layout.mesh.describe(), ", ", against(found[1], taken));
}

struct Outcome {
  LayoutChoice choice;
  bool is_under_ceiling = false;
};

Outcome obeying(const Workload& work, const Allocation& allocation, const MemoryCeiling& ceiling) {
  WorkloadFacts facts(work);
  Search search(facts, allocation, ceiling);
  std::vector<Found> found = search.best(kCandidates);
  Outcome outcome{.choice = {.reason = reason_for(found, work, search)},
                  .is_under_ceiling = found.front().is_under_ceiling()};
  for (Found& one : found) outcome.choice.candidates.push_back(std::move(one.candidate));
  return outcome;
}

}  // namespace

LayoutChoice choose_layout(const Workload& work, const Allocation& allocation, const MemoryCeiling& ceiling) {
  if (!work.run.has_begun) return obeying(work, allocation, ceiling).choice;
  Workload freed = work;
  std::string overruled;
  try {
    plan_mesh(work.run, work.model, allocation.ranks(), work.frozen);
  } catch (const InputError& error) {
    const std::string fault = error.what();
    overruled = fault.substr(0, fault.find(';'));  // without its advice
    freed.run = without_sizes(work.run);
  }
  Outcome outcome = obeying(freed, allocation, ceiling);
  // An estimate alone sets no key aside, but a launch that ran out of memory does.
  if (!outcome.is_under_ceiling && (std::isfinite(ceiling.device) || std::isfinite(ceiling.host))) {
    freed = without_layout_keys(work);
    if (Outcome other = obeying(freed, allocation, ceiling); other.is_under_ceiling) {
      outcome = std::move(other);
      overruled = "the given layout keys leave no way to do with less memory";
    }
  }
  outcome.choice.overruled = overruled;
  return outcome.choice;
}

Workload without_layout_keys(Workload work) {
  RunConfig& run = work.run;
  run = without_sizes(std::move(run));
  run.zero_stage.reset();
  run.between_nodes = "auto";
  run.pipeline_overlap.reset();
  run.gradient_checkpointing = run.offload_activations = run.offload_optimizer = std::nullopt;
  run.vit_gradient_checkpointing.reset();
  if (!run.gradient_accumulation_steps) run.micro_batch_size.reset();  // with that key, it makes the batch
  return work;
}

}  // namespace longhaul
