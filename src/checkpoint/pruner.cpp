#include "checkpoint/pruner.hpp"

#include <algorithm>
#include <vector>

#include "checkpoint/manifest.hpp"

namespace longhaul::checkpoint {

namespace fs = std::filesystem;

void Pruner::prune(const fs::path& directory, const Manifest& saved) {
  for (std::set<int64_t>* known : {&weights_only_, &never_best_}) known->erase(saved.progress.step);
  if (most_present_ && ++*most_present_ <= total_limit_) return;
  const std::vector<int64_t> steps = list_checkpoint_steps(directory);
  most_present_ = std::ssize(steps);

  const int64_t best_step = best_saved_step(directory, saved.progress.best);
  std::vector<int64_t> kept;
  const auto is_last_resort = [&](int64_t step) {
    if (saved.has_optimizer) return false;
    const Condition found = condition(directory, step);
    const auto is_resumable = [&](int64_t later) { return condition(directory, later) == Condition::resumable; };
    return (found == Condition::resumable || found == Condition::unreadable) &&
           std::ranges::none_of(kept, is_resumable);
  };
  for (const int64_t step : steps) {
    if (step > saved.progress.step || !is_ours(directory, step)) continue;
    if (std::ssize(kept) < total_limit_ || step == best_step || is_last_resort(step)) {
      kept.push_back(step);
      continue;
    }
    const fs::path checkpoint = directory / checkpoint_name(step);
    if (fs::is_symlink(checkpoint) || !files_written_to(checkpoint)) continue;
    discard(checkpoint, checkpoint.filename());
    --*most_present_;
    for (std::set<int64_t>* known : {&ours_, &weights_only_, &never_best_}) known->erase(step);
  }
}

bool Pruner::is_ours(const fs::path& directory, int64_t step) {
  if (!ours_.contains(step) && fs::exists(directory / checkpoint_name(step) / manifest_name)) ours_.insert(step);
  return ours_.contains(step);
}

Condition Pruner::condition(const fs::path& directory, int64_t step) {
  if (weights_only_.contains(step)) return Condition::weights_only;
  const Condition found = condition_of(directory / checkpoint_name(step));
  if (found == Condition::weights_only) weights_only_.insert(step);
  return found;
}

// The best step, or if its save failed, the latest checkpoint that was the best in its time.
int64_t Pruner::best_saved_step(const fs::path& directory, const Best& best) {
  if (best.step == 0 || fs::exists(directory / checkpoint_name(best.step))) return best.step;
  for (const int64_t step : list_checkpoint_steps(directory)) {
    if (step > best.step || never_best_.contains(step)) continue;
    const Condition found = condition(directory, step);
    if (found == Condition::damaged || found == Condition::unreadable) continue;
    const Progress then = read_contents(directory / checkpoint_name(step)).manifest.progress;
    if (then.best.step == then.step && then.best.measure == best.measure) return then.step;
    never_best_.insert(step);
  }
  return best.step;
}

}  // namespace longhaul::checkpoint
