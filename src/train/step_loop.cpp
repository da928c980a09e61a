#include <algorithm>
#include <utility>

#include "longhaul/cluster/agree.hpp"
#include "longhaul/plan/pipeline.hpp"

#include "train/launch.hpp"
#include "train/saving.hpp"
#include "train/step_log.hpp"
#include "train/step_profile.hpp"

namespace longhaul::train {
namespace {

constexpr int64_t kStepsBeforeProfile = 2;  // which plan products and grow the allocator

class StepLoop {
 public:
  StepLoop(const Launch& launch, checkpoint::Manifest& manifest)
      : launch_(launch),
        run_(launch.work.run),
        manifest_(manifest),
        progress_(manifest.progress),
        first_step_(progress_.step),
        first_evaluated_(progress_.best.latest_step),
        log_(launch),
        saving_(launch, manifest, log_) {}

  std::optional<LastStep> run() {
    saving_.check_room();
    if (progress_.step == 0 && launch_.validation.wants_baseline() && !evaluate()) return stop();
    bool has_just_stepped = false;
    while (true) {
      const bool is_last = is_at_end(launch_.timeline, progress_);
      if (launch_.validation.is_due(progress_, is_last) && !evaluate()) {
        if (stop_stands()) return stop();
        continue;
      }
      if (is_last || launch_.validation.stops_early(progress_)) return finish();
      if (std::exchange(has_just_stepped, false)) {
        if (saving_.has_moved()) return leave_moved_directory();
        if (run_.exit_interval && progress_.step % *run_.exit_interval == 0) {
          stop_reason_ = "exit_interval";
          return stop();
        }
        launch_.trainer.timers().time(Phase::save, [&] { saving_.after_step(); });
      }
      if (vote(step_seconds_) || !step()) {
        if (stop_stands()) return stop();
        continue;
      }
      has_just_stepped = true;
      if (progress_.skipped_in_a_row >= run_.max_skipped_steps) give_up();
      if (is_at_end(launch_.timeline, progress_) && progress_.skipped_in_a_row >= progress_.step) give_up();
    }
  }

 private:
  bool has_trained() const { return progress_.step > first_step_ || progress_.best.latest_step > first_evaluated_; }

  bool vote(double next_work_seconds) {
    const double save_seconds = has_trained() ? saving_.expected_seconds() : 0;
    launch_.trainer.timers().time(Phase::vote,
                                  [&] { stop_reason_ = launch_.stop_vote.vote(next_work_seconds, save_seconds); });
    return stop_reason_.has_value();
  }

  // A deadline may only have looked near because the time of a save was a guess. The save that a stop needs anyway
  // measures it, and the ranks vote again.
  bool stop_stands() {
    if (!has_trained() || saving_.is_timed()) return true;
    saving_.save_now(true);
    return vote(step_seconds_);
  }

  // Pictures are read during the work, and if that fails the steps so far are sound.
  template <class Work>
  std::invoke_result_t<Work> saving_on_failure(const Work& work) {
    try {
      return work();
    } catch (const cluster::Agreed&) {
      save_and_settle();
      throw;
    }
  }

  // For work that began with `watch`.
  Interruption voting(const Stopwatch& watch) {
    return {micro_batches_between_votes(launch_.layout.mesh.size(Axis::pipeline), micro_seconds_),
            [&](double done) { return vote(watch.seconds() / done * (1 - done)); }};
  }

  // False if it was given up.
  bool evaluate() {
    const Stopwatch watch;
    const std::optional<Evaluation> evaluation =
        saving_on_failure([&] { return launch_.validation.evaluate(launch_.trainer, voting(watch)); });
    if (!evaluation) return false;
    if (progress_.step == 0) {
      log_.record_baseline(*evaluation, progress_);
      return true;
    }
    launch_.validation.record(*evaluation, progress_);
    // A checkpoint of this step that lacks the evaluation is replaced, or each launch from it would evaluate again.
    if (progress_.step == first_step_ || saving_.has_saved(progress_.step)) saving_.save_now(true);
    log_.record_evaluation(*evaluation, progress_);
    return true;
  }

  // Nothing if a stop was asked for during the wait. If the data fails, the steps so far are saved first.
  std::optional<StepRows> next_rows() {
    try {
      StepRows rows;
      launch_.trainer.timers().time(Phase::data, [&] {
        rows = launch_.feed.next(say_);
        const bool may_go_on = progress_.step + 1 < launch_.timeline.last_step();
        if (launch_.work.model.tower && may_go_on) rows.upcoming = launch_.feed.upcoming();
      });
      return rows;
    } catch (const cluster::Agreed& agreed) {
      if (agreed.code() == ExitCode::stopped) {
        stop_reason_ = agreed.what();
        return std::nullopt;
      }
      save_and_settle();
      throw;
    }
  }

  // False if the step was given up, which leaves the state as it was.
  bool step() {
    std::optional<StepRows> rows = next_rows();
    if (!rows) return false;
    rows->step = progress_.step;
    StepProfile profile(launch_.device,
                        launch_.cluster.world().is_root() && progress_.step == first_step_ + kStepsBeforeProfile);
    const Stopwatch watch;
    const std::optional<StepResult> result =
        saving_on_failure([&] { return launch_.trainer.compute_gradient(*rows, voting(watch)); });
    if (!result) return false;

    const double learning_rate = launch_.timeline.learning_rate(progress_.step++);
    launch_.feed.commit(progress_);
    launch_.feed.describe(manifest_);
    if (result->is_finite()) {
      if (!result->has_pictures) ++progress_.updates_without_pictures;
      launch_.trainer.apply_gradient(*result, learning_rate, ++progress_.updates, progress_.updates_without_pictures);
      progress_.tokens += result->tokens;
      progress_.skipped_in_a_row = 0;
    } else {
      ++progress_.skipped_in_a_row;
      log_.say(str("warning: step ", progress_.step, " is skipped: its loss or gradient is not finite"));
    }
    log_.record(*result, learning_rate, progress_);
    profile.write(progress_.step);

    std::array seconds{watch.seconds()};
    launch_.cluster.world().max("agreeing on the step's time", seconds);
    step_seconds_ = std::max(seconds[0], 0.9 * step_seconds_);  // steps vary, so a slow one is remembered for a while
    micro_seconds_ = seconds[0] / static_cast<double>(result->micro_batches);
    if (since_status_.seconds() > 10) {
      launch_.directory.set_status("running", progress_.step, "");
      since_status_.lap();
    }
    return true;
  }

  void save_and_settle() {
    launch_.trainer.settle();
    if (has_trained()) saving_.save_now(true);
  }

  // A stream has counted its records only by now.
  void report_data() {
    launch_.feed.report(say_);
    if (launch_.cluster.world().is_root())
      launch_.directory.set_data_summary(data_summary(launch_.feed, launch_.validation));
  }

  std::optional<LastStep> finish() {
    report_data();
    const bool is_saved = saving_.try_to_save_now(!run_.save_only_model);
    if (saving_.has_moved()) return std::nullopt;
    return LastStep{.checkpoint = saving_.latest(), .is_saved = is_saved};
  }

  std::nullopt_t leave_moved_directory() {
    save_and_settle();
    return std::nullopt;
  }

  std::nullopt_t stop() {
    save_and_settle();
    // `longhaul stop` during the save must still keep the job from being requeued.
    if (std::optional<std::string> later = launch_.stop_vote.vote(0, 0)) stop_reason_ = std::move(later);
    report_data();
    launch_.directory.set_status("stopped", progress_.step, *stop_reason_);
    log_.say(str("stopped after step ", progress_.step, " (", *stop_reason_, "); the same command resumes"));
    return std::nullopt;
  }

  [[noreturn]] void give_up() {
    launch_.trainer.settle();
    saving_.finish();
    throw cluster::Agreed(ExitCode::failed,
                          str("the loss or gradient was not finite in ", counted(progress_.skipped_in_a_row, "step"),
                              " in a row, up to step ", progress_.step,
                              "; none of them changed the weights. Check the model, or lower learning_rate"));
  }

  const Launch& launch_;
  const RunConfig& run_;
  checkpoint::Manifest& manifest_;
  checkpoint::Progress& progress_;
  int64_t first_step_, first_evaluated_;
  StepLog log_;
  Saving saving_;
  Feed::Say say_ = [this](const std::string& line) { log_.say(line); };
  std::optional<std::string> stop_reason_;
  double step_seconds_ = 0, micro_seconds_ = 0;  // the same on all ranks
  Stopwatch since_status_;
};

}  // namespace

std::optional<LastStep> run_steps(const Launch& launch, checkpoint::Manifest& manifest) {
  return StepLoop(launch, manifest).run();
}

}  // namespace longhaul::train
