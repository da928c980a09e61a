#include "longhaul/train/run.hpp"

#include "longhaul/base/log.hpp"
#include "longhaul/checkpoint/export.hpp"
#include "longhaul/cluster/agree.hpp"
#include "longhaul/cluster/watchdog.hpp"
#include "longhaul/config/definition.hpp"
#include "longhaul/data/cache.hpp"
#include "longhaul/rundir/begun_model.hpp"
#include "longhaul/rundir/refusal.hpp"
#include "longhaul/rundir/resume.hpp"

#include "train/continuity.hpp"
#include "train/dataset_rows.hpp"
#include "train/inputs.hpp"
#include "train/launch.hpp"
#include "train/layout_notice.hpp"
#include "train/memory_guard.hpp"
#include "train/reference_pass.hpp"
#include "train/unseen_tokens.hpp"
#include "train/wrap_up.hpp"

namespace longhaul::train {
namespace {

void announce(const Workload& work, const Timeline& timeline) {
  log::info("model: ", work.model.family, ", ", with_commas(work.model.parameters()), " parameters, ",
            work.run.torch_dtype, work.run.fp8_format == "none" ? "" : ", with the layers' products in FP8");
  if (const int64_t trained = work.trained_parameters(); trained != work.model.parameters()) {
    log::info("tuning: ", with_commas(trained), " parameters train",
              work.tuning().rank > 0 ? str(", with LoRA of rank ", work.run.lora_rank) : "");
  }
  if (const auto& frozen = work.frozen) {
    log::info(frozen->role, ": ", frozen->model.family, ", ", with_commas(frozen->model.parameters()), " parameters");
  }
  if (work.model.tower && work.model.tower->trains() && work.rows.count > 0 && work.rows.most_patches == 0) {
    log::warn("the tower is not frozen, but the training data has no pictures, so it will not change");
  }
  log::info("batch: ", counted(work.global_batch, "row"), " a step, ", timeline.describe());
}

// A launch from the moment that it holds the run directory.
class Launcher {
 public:
  Launcher(Inputs& inputs, const Hardware& hardware, const cluster::Cluster& cluster)
      : inputs_(inputs),
        work_(inputs.work),
        hardware_(hardware),
        cluster_(cluster),
        directory_(work_.run, cluster.world()),
        stop_vote_(cluster.world(), {duration_seconds(work_.run), directory_.stop_file()}),
        memory_(work_.run.output_dir, hardware, cluster),
        reference_(inputs),
        wrap_up_(inputs, manifest_, directory_, cluster.world()) {}

  ExitCode run() {
    try {
      const ExitCode code = train_unless_moved();
      memory_.end();
      if (code == ExitCode::finished) release_cached_rows(data::Claims::all);
      return code;
    } catch (const cluster::Agreed& agreed) {
      const bool is_stop = agreed.code() == ExitCode::stopped;
      std::string message = agreed.what();
      if (agreed.code() == ExitCode::failed && cluster_.world().is_root()) {
        memory_.note_failure(message, manifest_.progress.step);
      }
      memory_.end();
      directory_.set_status(is_stop ? "stopped" : "failed", manifest_.progress.step, message);
      if (!is_stop && (has_begun_ || directory_.has_moved())) throw FailedUnderWay(agreed.code(), message);
      if (!is_stop) throw cluster::Agreed(agreed.code(), message);
      log::info("stopped before training (", agreed.what(), "); the same command resumes");
      return ExitCode::stopped;
    } catch (const c10::OutOfMemoryError& error) {
      const std::string cause = error.what_without_backtrace();
      abort(str("out of memory (", cause.substr(0, cause.find(". GPU")), ").",
                choice_ ? " " + memory_advice(work_, layout()) : ""));
    } catch (const std::bad_alloc&) {
      abort("out of host memory");
    } catch (const c10::Error& error) {
      abort(error.what_without_backtrace());
    } catch (const std::exception& error) {
      abort(error.what());
    }
  }

 private:
  static std::optional<double> duration_seconds(const RunConfig& run) {
    return run.exit_duration_in_mins ? std::optional(*run.exit_duration_in_mins * 60) : std::nullopt;
  }

  void release_cached_rows(data::Claims which) const {
    if (cluster_.world().is_root()) data::release_claims(work_.run, which);
  }

  [[noreturn]] void abort(const std::string& cause) {
    std::string message = str("after step ", manifest_.progress.step, ": ", cause);
    if (memory_.note_failure(message, manifest_.progress.step) && !has_begun_) {
      rundir::record_refusal(work_.run.output_dir, ExitCode::failed, message);
    }
    const int rank = cluster_.world().rank();
    directory_.record_abort(manifest_.progress.step, str("rank ", rank, " on ", cluster_.host(rank), ": ", message));
    cluster_.abort(message);
  }

  ExitCode train_unless_moved() {
    ExitCode code{};
    try {
      code = prepare_and_train();
    } catch (const cluster::Agreed&) {
      directory_.refuse_if_moved();
      throw;
    }
    if (code == ExitCode::stopped) directory_.refuse_if_moved();
    return code;
  }

  ExitCode prepare_and_train() {
    const cluster::Communicator& world = cluster_.world();
    RunConfig& run = work_.run;
    adopt_begun_values(run, directory_, world);
    if (!run.has_begun) {
      cluster::agree(world, "checking a new run's keys", [&] {
        inputs_.check_new_run(world.size());
        reference_.check_new_run();
      });
    }
    data::ModelFacts facts = inputs_.facts();
    facts.claimant = run.output_dir;
    const std::unique_ptr<Feed> feed = open_feed(run, facts, cluster_);
    feed->settle(run);
    const Validation validation(run, facts, cluster_);
    work_.global_batch = global_batch_of(run, world.size());
    feed->measure(work_);
    if (validation.dataset() != nullptr) measure_validation(work_, *validation.dataset());
    const auto batch_of = [&](const checkpoint::Manifest& stored) {
      return global_batch_of(run, world.size(), fixed_global_batch(stored, run));
    };
    const auto ends_run = [&](const checkpoint::Manifest& stored) {
      return is_at_end(Timeline(run, feed->rows(), batch_of(stored)), stored.progress) ||
             validation.stops_early(stored.progress);
    };
    std::unique_ptr<checkpoint::Checkpoint> checkpoint = rundir::find_checkpoint(run, directory_, world, ends_run);
    if (checkpoint) {
      manifest_ = checkpoint->manifest();
      work_.global_batch = batch_of(manifest_);
    }
    validation.adopt(manifest_.progress);
    run.global_batch_size = work_.global_batch;
    const Timeline timeline(run, feed->rows(), work_.global_batch);
    if (checkpoint) keep_trained_tokens(inputs_, manifest_, world);
    hold_random_tower(work_, checkpoint.get());
    describe_tuning(work_, manifest_);
    cluster::agree(world, "reading the model", [&] {
      if (!inputs_.lack_of_weights.empty()) inputs_.rely_on(checkpoint.get());
    });
    manifest_.defining_keys = run_definition(work_, timeline, inputs_.weights.fingerprint);
    if (const std::string& tower = inputs_.weights.tower_fingerprint; !tower.empty())
      manifest_.defining_keys[kTowerKey] = tower;
    if (!inputs_.revision.empty()) manifest_.defining_keys[rundir::kRevisionKey] = inputs_.revision;
    if (inputs_.teacher) inputs_.teacher->describe(manifest_);
    cluster::agree(world, "reading the reference", [&] { reference_.describe(checkpoint.get(), manifest_); });
    inputs_.describe_source(manifest_);
    manifest_.source.compute_dtype = work_.bfloat16() ? "bfloat16" : "float32";
    feed->describe(manifest_);

    const bool is_over = is_at_end(timeline, manifest_.progress) || validation.stops_early(manifest_.progress);
    const bool is_finished = has_finished(checkpoint != nullptr, timeline) ||
                             (is_over && directory_.finished_step() == manifest_.progress.step);
    cluster::agree(world, "comparing the run with its checkpoint", [&] {
      if (checkpoint) check_continues(checkpoint->manifest(), manifest_, run);
      if (!is_finished && !is_over) check_can_go_on(checkpoint.get(), timeline);
    });
    if (is_finished && !(checkpoint && is_over && wrap_up_.lacks_merged_model())) {
      log::info("the run in ", run.output_dir, " finished at step ", *directory_.finished_step(),
                "; there is nothing to do");
      return ExitCode::finished;
    }

    resolve_automatic_keys();
    if (checkpoint) log::info("resuming from ", checkpoint->directory().string());
    if (is_over && !(manifest_.has_optimizer && validation.is_due(manifest_.progress, true))) {
      choose();
      begin(timeline, *feed, validation);
      return wrap_up_.finish(checkpoint->directory(), validation);
    }
    announce(work_, timeline);
    warn_of_few_rows(run, feed->rows(), work_.global_batch);
    feed->start(manifest_.progress, work_.global_batch);
    if (!checkpoint) {
      feed->describe(manifest_);  // a stream knows its stop tokens only now
      train_unseen_tokens(inputs_, manifest_.source, world);
      describe_tuning(work_, manifest_);
    }
    reference_.join(work_, world);
    choose();  // only now is it known what trains
    accept_layout(work_, *choice_, hardware_, cluster_);
    memory_.begin(work_, layout(), manifest_.progress.step);
    complete_scores({.cluster = cluster_,
                     .hardware = hardware_,
                     .work = work_,
                     .layout = layout(),
                     .timeline = timeline,
                     .directory = directory_,
                     .stop_vote = stop_vote_,
                     .model = reference_,
                     .training = feed->reference_scores(),
                     .validation = validation.reference_scores(),
                     .resumed = checkpoint.get(),
                     .begin = [&] { begin(timeline, *feed, validation); }});
    Trainer trainer(work_, layout(), world, *hardware_.device, *hardware_.transport);
    trainer.read_pictures_for(facts);
    load(trainer, checkpoint.get());
    const auto resumed = checkpoint ? std::optional(checkpoint->directory().parent_path()) : std::nullopt;
    checkpoint.reset();  // open files would outlive its pruning
    begin(timeline, *feed, validation);
    wrap_up_.keep_untrained(resumed);
    const std::optional<LastStep> last = run_steps(
        {cluster_, work_, layout(), timeline, *feed, validation, *hardware_.device, directory_, stop_vote_, trainer},
        manifest_);
    if (!last) return ExitCode::stopped;
    if (last->is_saved) return wrap_up_.finish(last->checkpoint, validation);
    return wrap_up_.finish_from_memory(trainer, last->checkpoint, validation);
  }

  void choose() { choice_.emplace(memory_.choose(work_)); }
  const Layout& layout() const { return choice_->taken().layout; }

  void load(Trainer& trainer, const checkpoint::Checkpoint* checkpoint) {
    if (inputs_.teacher) inputs_.teacher->load(trainer, work_.run, checkpoint, manifest_, cluster_.world());
    reference_.load_joined(trainer, cluster_.world());
    const weights::Source& initial = inputs_.weights.source;
    const std::string digest =
        trainer.load(checkpoint != nullptr ? weights::checkpoint_source(*checkpoint) : initial, initial);
    if (manifest_.base.tensors.empty()) return;
    manifest_.base.digest = digest;
    if (checkpoint == nullptr || may_change(work_.run, "model")) return;
    cluster::agree(cluster_.world(), "comparing the frozen weights",
                   [&] { checkpoint::check_frozen_digest(checkpoint->manifest().base, digest); });
  }

  // Patiently, since it deletes whatever a killed launch left half-written.
  void begin(const Timeline& timeline, const Feed& feed, const Validation& validation) {
    directory_.refuse_if_moved();  // preparing the data may have taken hours
    if (has_begun_) return;
    const rundir::Layout recorded = record_of(*choice_, hardware_);
    RunConfig arguments = with_layout(work_.run, layout());
    arguments.loss_chunk_tokens = work_.loss_chunk_tokens(layout().mesh.size(Axis::tensor));
    const rundir::Subject subject{
        timeline.last_step() < Timeline::kUnscheduled ? std::optional(timeline.last_step()) : std::nullopt,
        str(work_.run.model, ": ", work_.model.family, ", ", with_commas(work_.model.parameters()), " parameters, ",
            work_.run.torch_dtype, work_.run.tuner_type == "lora" ? str(", LoRA of rank ", work_.run.lora_rank) : ""),
        data_summary(feed, validation), work_.run.given};
    cluster::agree_patiently(cluster_.world(), "writing the run directory", [&] {
      directory_.begin(manifest_.progress.step, to_json(arguments), recorded, subject);
      if (cluster_.world().is_root()) rundir::pin_revision(directory_.path(), inputs_.revision);
    });
    has_begun_ = true;
    release_cached_rows(data::Claims::of_earlier_launches);
  }

  // The step at which a stream's passes end it is known only from the checkpoint of that step.
  bool has_finished(bool has_checkpoint, const Timeline& timeline) const {
    const std::optional<int64_t> finished = directory_.finished_step();
    if (finished >= timeline.last_step()) return true;
    if (!finished || !timeline.stream_passes()) return false;
    return !has_checkpoint || standing(timeline, manifest_.progress) != Timeline::Standing::under_way;
  }

  void check_can_go_on(const checkpoint::Checkpoint* checkpoint, const Timeline& timeline) const {
    if (checkpoint != nullptr ? !manifest_.has_optimizer : directory_.finished_step().has_value()) {
      refuse("the run in ", work_.run.output_dir,
             " cannot be extended: it has no checkpoint with the optimizer's state. ",
             "Give its final/ as the model of a new run");
    }
    if (standing(timeline, manifest_.progress) == Timeline::Standing::past_end) {
      const int64_t step = manifest_.progress.step, last = timeline.last_step();
      refuse("the run is at step ", step, ", past its last ", step > last ? str("step, ", last) : "epoch",
             "; raise max_steps, num_train_epochs or max_epochs, or use `longhaul export` on the checkpoint");
    }
  }

  // For args.json. The run's definition keeps "auto", so that it may move between CPUs and GPUs.
  void resolve_automatic_keys() {
    RunConfig& run = work_.run;
    run.torch_dtype = work_.bfloat16() ? "bfloat16" : "float32";
    run.device = work_.on_gpu ? "cuda" : "cpu";
    run.transport = hardware_.transport->name();
  }

  Inputs& inputs_;
  Workload& work_;
  const Hardware& hardware_;
  const cluster::Cluster& cluster_;
  rundir::RunDirectory directory_;
  cluster::StopVote stop_vote_;
  MemoryGuard memory_;
  ReferenceModel reference_;
  checkpoint::Manifest manifest_;
  WrapUp wrap_up_;
  std::optional<const LayoutChoice> choice_;
  bool has_begun_ = false;
};

}  // namespace

ExitCode run(const RunConfig& config, const cluster::Cluster& cluster) {
  const cluster::Watchdog watchdog(cluster, config.collective_timeout_s, config.output_dir);
  const rundir::BegunModel begun = share_begun_model(config, cluster.world());
  std::optional<Inputs> inputs;
  cluster::agree(cluster.world(), "reading the model", [&] {
    if (config.output_dir.empty()) refuse("output_dir is not set; give a directory for the run");
    inputs.emplace(as_if_begun(config), cluster.world().size(), begun);
    if (inputs->work.run.tuner_type == config.tuner_type) return;
    refuse("adapters: ", inputs->work.run.adapters.front(),
           " is a LoRA adapter. Set tuner_type: lora to train it further, ",
           "or start from the model that `longhaul export --merge_lora true` makes");
  });
  const Hardware hardware(config, cluster);
  inputs->work.on_gpu = hardware.is_gpu();
  return Launcher(*inputs, hardware, cluster).run();
}

}  // namespace longhaul::train
