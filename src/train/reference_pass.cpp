#include "train/reference_pass.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "longhaul/base/arithmetic.hpp"
#include "longhaul/base/log.hpp"
#include "longhaul/base/stopwatch.hpp"
#include "longhaul/cluster/agree.hpp"
#include "longhaul/rundir/score_file.hpp"

#include "train/dataset_rows.hpp"
#include "train/progress_line.hpp"

namespace longhaul::train {
namespace {

namespace fs = std::filesystem;

// A kill loses at most half of what a launch has scored, and at most this much. Writing takes at most a twentieth.
constexpr double kMostUnsavedSeconds = 30, kWorkPerSave = 20;

// One dataset's share of the work.
struct Task {
  const char* file_name;
  ReferenceScores& scores;
  std::vector<int64_t> wanted;
  bool is_unsaved = false;

  std::vector<int64_t> missing() const {
    std::vector<int64_t> rows = wanted;
    std::erase_if(rows, [&](int64_t row) { return scores.has(row); });
    return rows;
  }
};

// Each once, in the order in which the steps that are left will first take them.
std::vector<int64_t> rows_to_come(const ReferencePass& pass) {
  const checkpoint::Progress progress =
      pass.resumed != nullptr ? pass.resumed->manifest().progress : checkpoint::Progress{};
  const int64_t count = pass.training->dataset().rows();
  RowOrder order(pass.work.run, count, pass.work.global_batch,
                 [&](int64_t row) { return pass.training->dataset().size_of(row).tokens; });
  DataCursor cursor{.epoch = progress.epoch, .next_row = progress.next_row};
  std::vector<bool> is_taken(count);
  std::vector<int64_t> rows;
  for (int64_t step = progress.step; step < pass.timeline.last_step() && std::ssize(rows) < count; ++step) {
    for (const int64_t row : order.take(cursor)) {
      if (!is_taken[row]) rows.push_back(row);
      is_taken[row] = true;
    }
  }
  return rows;
}

class Job {
 public:
  explicit Job(const ReferencePass& pass) : pass_(pass), world_(pass.cluster.world()), line_(world_.is_root()) {
    if (pass.training != nullptr) tasks_.push_back({"reference-training.scores", *pass.training, rows_to_come(pass)});
    if (pass.validation != nullptr) {
      tasks_.push_back({"reference-validation.scores", *pass.validation, all_rows(pass.validation->dataset())});
    }
  }

  void run() {
    const std::string known = pass_.model.identity();
    if (!known.empty()) read_files();
    if (known.empty() || count_missing() > 0) {
      scorer_ = pass_.model.load_alone(pass_.work, pass_.layout, pass_.hardware, pass_.cluster);
      if (pass_.model.identity() != known) read_files();
      if (count_missing() > 0) score_missing();
    }
    if (std::ranges::any_of(tasks_, &Task::is_unsaved)) {
      pass_.begin();
      save();
    }
  }

 private:
  fs::path own_file(const Task& task) const { return fs::path(pass_.work.run.output_dir) / task.file_name; }
  std::string compute_dtype() const {
    return str(pass_.work.bfloat16() ? "bfloat16" : "float32", pass_.work.run.fp8_format == "none" ? "" : " with FP8");
  }

  // A checkpoint that was named may be another output_dir's, and lie in a folder of that.
  std::vector<fs::path> files_of(const Task& task) const {
    std::vector<fs::path> files{own_file(task)};
    if (pass_.resumed == nullptr) return files;
    const fs::path folder = fs::weakly_canonical(pass_.resumed->directory()).parent_path();
    for (const fs::path& place : {folder, folder.parent_path()}) {
      if (place != fs::weakly_canonical(pass_.work.run.output_dir)) files.push_back(place / task.file_name);
    }
    return files;
  }

  // A run that has begun keeps its scores when it moves to another compute type.
  bool suits(const rundir::StoredScores& stored, const Task& task) const {
    return stored.model == pass_.model.identity() && stored.data == task.scores.dataset().fingerprint() &&
           stored.values.size() == task.scores.values().size() &&
           (pass_.resumed != nullptr || stored.compute_dtype == compute_dtype());
  }

  void read_files() {
    constexpr std::string_view kOperation = "reading the reference's scores";
    for (Task& task : tasks_) {
      task.scores.forget();
      std::array is_elsewhere{0.0};
      cluster::agree_patiently(world_, kOperation, [&] {
        if (!world_.is_root()) return;
        for (const fs::path& file : files_of(task)) {
          const std::optional<rundir::StoredScores> stored = rundir::read_scores(file);
          if (!stored || !suits(*stored, task)) continue;
          std::ranges::copy(stored->values, task.scores.values().begin());
          is_elsewhere[0] = file == own_file(task) ? 0 : 1;
          return;
        }
      });
      world_.broadcast(kOperation, std::as_writable_bytes(task.scores.values()));
      world_.max(kOperation, is_elsewhere);
      task.is_unsaved = is_elsewhere[0] > 0;
    }
  }

  int64_t count_missing() {
    wanted_ = missing_ = 0;
    for (const Task& task : tasks_) {
      wanted_ += std::ssize(task.wanted);
      missing_ += std::ssize(task.missing());
    }
    return missing_;
  }

  // A step's rows at a time, so that a new run's micro-batches are those of its first epoch.
  void score_missing() {
    pass_.begin();
    log::info("reference: scoring ", counted(missing_, "row"),
              missing_ < wanted_ ? str("; ", with_commas(wanted_ - missing_), " more were kept") : "");
    working_.lap();
    for (Task& task : tasks_) {
      const std::vector<int64_t> rows = task.missing();
      for (auto first = rows.begin(); first != rows.end();) {
        const auto after = [&](auto row) { return row + std::min<int64_t>(pass_.work.global_batch, rows.end() - row); };
        const auto end = after(first);
        score(task, {first, end}, {end, after(end)});
        first = end;
      }
    }
    scorer_->trainer.settle();
  }

  void score(Task& task, const std::vector<int64_t>& rows, const std::vector<int64_t>& next_rows) {
    const Stopwatch watch;
    StepRows step = rows_of(task.scores.dataset(), rows, nullptr);
    step.upcoming = std::make_shared<const StepRows>(rows_of(task.scores.dataset(), next_rows, nullptr));
    const auto stages = scorer_->layout.mesh.size(Axis::pipeline);
    const Interruption voting{.interval = micro_batches_between_votes(
                                  stages, row_seconds_ * static_cast<double>(scorer_->layout.batch.micro)),
                              .wanted = [&](double done) { return vote(watch.seconds() / done * (1 - done)); }};
    const std::optional<std::vector<double>> scores =
        vote(batch_seconds_) ? std::nullopt : scorer_->trainer.score(step, voting);
    if (!scores) stop();
    if (!std::ranges::all_of(*scores, [](double value) { return std::isfinite(value) || value == kUnscored; })) {
      scorer_->trainer.settle();
      throw cluster::Agreed(ExitCode::failed,
                            "the reference gives an answer a score that is not finite; check its weights");
    }
    task.scores.set(rows, *scores);
    task.is_unsaved = true;
    scored_ += std::ssize(rows);
    for (const RowSize& size : step.sizes) tokens_ += size.tokens;

    std::array seconds{watch.seconds(), working_.seconds()};
    world_.max("agreeing on the reference's time", seconds);
    batch_seconds_ = std::max(seconds[0], 0.9 * batch_seconds_);  // a slow one is remembered for a while
    row_seconds_ = seconds[0] / static_cast<double>(divide_up(std::ssize(rows), scorer_->layout.mesh.size(Axis::data)));
    show_progress(seconds[1]);
    if (seconds[1] - saved_at_ < std::max(kWorkPerSave * save_seconds_, std::min(kMostUnsavedSeconds, saved_at_)))
      return;
    save();
    saved_at_ = seconds[1];
  }

  bool vote(double next_work_seconds) {
    stop_reason_ = pass_.stop_vote.vote(next_work_seconds, save_seconds_);
    return stop_reason_.has_value();
  }

  // The job scripts take these words as a sign of progress.
  std::string rows_done() const {
    return str(with_commas(wanted_ - missing_ + scored_), " of ", counted(wanted_, "row"), " scored by the reference");
  }

  void show_progress(double seconds) {
    const bool is_logged = scored_ == missing_ || seconds - logged_at_ >= kMostUnsavedSeconds;
    const double left = seconds / static_cast<double>(scored_) * static_cast<double>(missing_ - scored_);
    line_.show(str("reference ", wanted_ - missing_ + scored_, '/', wanted_, " rows  ",
                   with_commas(std::llround(static_cast<double>(tokens_) / seconds)), " tokens/s  ",
                   format_duration(left), " left"),
               is_logged);
    if (is_logged) logged_at_ = seconds;
  }

  // The scores can be computed again, so a full disk ends nothing here.
  void save() {
    const Stopwatch watch;
    pass_.directory.refuse_if_moved();
    std::array outcome{0.0, 0.0};  // seconds, and whether it failed
    cluster::agree_patiently(world_, "writing the reference's scores", [&] {
      for (const Task& task : tasks_) {
        if (!world_.is_root() || !task.is_unsaved) continue;
        const std::span<const double> values = task.scores.values();
        try {
          rundir::write_scores(own_file(task), {.model = pass_.model.identity(),
                                                .compute_dtype = compute_dtype(),
                                                .data = task.scores.dataset().fingerprint(),
                                                .values = {values.begin(), values.end()}});
        } catch (const std::system_error& error) {
          line_.finish();
          if (!has_failed_to_save_) log::warn("the reference's scores could not be kept: ", error.what());
          outcome[1] = 1;
        }
      }
    });
    outcome[0] = watch.seconds();
    world_.max("writing the reference's scores", outcome);
    save_seconds_ = outcome[0];
    has_failed_to_save_ = outcome[1] > 0;
    for (Task& task : tasks_) task.is_unsaved = task.is_unsaved && has_failed_to_save_;
    pass_.directory.set_status("running", pass_.resumed != nullptr ? pass_.resumed->manifest().progress.step : 0,
                               scored_ < missing_ ? rows_done() : "");
  }

  [[noreturn]] void stop() {
    scorer_->trainer.settle();
    save();
    line_.finish();
    // `longhaul stop` during the save must still keep the job from being requeued.
    const std::string reason = pass_.stop_vote.vote(0, 0).value_or(*stop_reason_);
    throw cluster::Agreed(ExitCode::stopped,
                          scored_ > 0 && !has_failed_to_save_ ? str(reason, ", with ", rows_done()) : reason);
  }

  const ReferencePass& pass_;
  const cluster::Communicator& world_;
  std::vector<Task> tasks_;
  std::unique_ptr<Scorer> scorer_;
  ProgressLine line_;
  Stopwatch working_;
  std::optional<std::string> stop_reason_;
  int64_t wanted_ = 0, missing_ = 0;  // rows, as the launch began
  int64_t scored_ = 0, tokens_ = 0;   // by this launch
  // The same on all ranks. The last two are times of `working_`.
  double batch_seconds_ = 0, row_seconds_ = 0, save_seconds_ = 0, saved_at_ = 0, logged_at_ = 0;
  bool has_failed_to_save_ = false;
};

}  // namespace

void complete_scores(const ReferencePass& pass) {
  if (pass.training != nullptr || pass.validation != nullptr) Job(pass).run();
}

}  // namespace longhaul::train
