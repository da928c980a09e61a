#include "longhaul/rundir/run_directory.hpp"

#include <algorithm>
#include <cmath>

#include "longhaul/base/log.hpp"
#include "longhaul/cluster/agree.hpp"
#include "longhaul/io/files.hpp"
#include "longhaul/io/hub_cache.hpp"
#include "longhaul/rundir/log_reader.hpp"

#include "base/paths.hpp"
#include "checkpoint/final_model.hpp"
#include "checkpoint/folders.hpp"
#include "checkpoint/manifest.hpp"
#include "cluster/process.hpp"
#include "rundir/file_names.hpp"
#include "rundir/history.hpp"
#include "rundir/recorder.hpp"
#include "rundir/records.hpp"
#include "rundir/run_lock.hpp"
#include "rundir/run_log.hpp"

namespace longhaul::rundir {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view opening = "opening output_dir";

bool is_same(const fs::path& a, const fs::path& b) {
  std::error_code ignored;
  return fs::equivalent(a, b, ignored);
}

void copy_durably(const fs::path& from, const fs::path& to) {
  fs::copy_file(from, to);
  io::sync(to);
}

// Creates a directory and its parents, and at the end removes those of them that stayed empty.
class MadeDirectories {
 public:
  explicit MadeDirectories(const fs::path& directory) {
    for (fs::path missing = fs::absolute(directory); !fs::exists(missing); missing = missing.parent_path()) {
      made_.push_back(missing);
    }
    fs::create_directories(directory);
  }
  MadeDirectories(const MadeDirectories&) = delete;
  MadeDirectories& operator=(const MadeDirectories&) = delete;
  ~MadeDirectories() {
    std::error_code not_empty;
    for (const fs::path& directory : made_) fs::remove(directory, not_empty);
  }

 private:
  std::vector<fs::path> made_;
};

// What every rank knows.
struct Findings {
  fs::path path, stop_file;
  std::optional<int64_t> finished_step;
  int64_t saved_step = 0;
  std::vector<fs::path> checkpoints;

  void broadcast(const cluster::Communicator& ranks) {
    std::vector<std::string> fields{path, stop_file, finished_step ? str(*finished_step) : "none", str(saved_step)};
    fields.insert(fields.end(), checkpoints.begin(), checkpoints.end());
    std::string text = join(fields, std::string(1, '\0'));
    ranks.broadcast(opening, text);
    fields.clear();
    std::istringstream in(text);
    for (std::string field; std::getline(in, field, '\0');) fields.push_back(field);
    *this = {.path = fields.at(0),
             .stop_file = fields.at(1),
             .finished_step = checkpoint::parse_count(fields.at(2)),
             .saved_step = std::stoll(fields.at(3)),
             .checkpoints = {fields.begin() + 4, fields.end()}};
  }
};

// Rank 0's part.
class Keeper {
 public:
  explicit Keeper(const RunConfig& config)
      : output_dir_(config.output_dir),
        made_(output_dir_),
        lock_(output_dir_),
        launch_(describe_launch(config)),
        named_(named_checkpoint(config)),
        model_(config.model),
        folders_(list_folders(output_dir_)),
        latest_(latest_folder(folders_)),
        path_(config.add_version ? output_dir_ / str('v', folders_[0].version + 1, '-', checkpoint::time_stamp())
                                 : output_dir_),
        wants_events_(!config.report_to.empty() && config.report_to.front() != "none") {
    if (!config.add_version && latest_.version != Folder::unversioned) {
      refuse("output_dir: ", config.output_dir, " holds a run made with add_version (", latest_.path.string(),
             "); set add_version: true, or use another output_dir");
    }
    if (const auto foreign = foreign_records(output_dir_); !config.add_version && !latest_.launch && !foreign.empty()) {
      refuse("output_dir: longhaul would overwrite ", foreign[0].string(),
             ", which it did not write; move that away, or use another output_dir");
    }
    const auto check_outlives_run = [&](const char* key, const std::string& input) {
      if (!is_same(input, path_ / final_name) && !is_same(input, path_ / checkpoint::merged_name)) return;
      refuse(key, ": ", input, " is what this run would replace; use another output_dir");
    };
    check_outlives_run("model", config.model);
    check_outlives_run("ref_model", config.ref_model);
    check_outlives_run("teacher_model", config.teacher_model);
    for (const std::string& adapter : config.adapters) check_outlives_run("adapters", adapter);
    for (const Folder& folder : folders_) checkpoint::repair_replacements(folder.path);
  }

  Findings survey(const RunConfig& config) {
    const std::vector<fs::path> checkpoints = trace_lineage(folders_, folders_[0].version).checkpoints;
    latest_status_ = read_status(latest_.path);
    const std::optional<int64_t> finished = finished_step(checkpoints);
    latest_allocations_ = read_allocations(latest_.path);
    const std::string& request = launch_.resume_from_checkpoint;
    // A requeued job repeats its command, `never` or path included, and must not go back each time.
    is_new_run_ = request != "auto" && !repeats(latest_.launch, config, finished.has_value());
    if (is_new_run_) return {.path = path_, .stop_file = lock_.stop_file()};
    if (request != "auto") {
      log::info("resume_from_checkpoint: ", request, " was obeyed by an earlier launch; this one continues that run. ",
                "To obey it again, use another output_dir.");
    }
    return {.path = path_,
            .stop_file = lock_.stop_file(),
            .finished_step = finished,
            .saved_step = saved_step(),
            .checkpoints = checkpoints};
  }

  void begin(int64_t step, const std::string& args_json, const Layout& layout, const Subject& subject) {
    for (const Folder& folder : folders_) checkpoint::remove_temporaries(folder.path);
    launch_.start_step = step;
    if (const auto found = io::look_for_model(model_)) launch_.model_directory = fs::absolute(*found);
    launch_.continues = is_new_run_ ? version_holding_named(step) : folders_[0].version;
    Allocations allocations{subject, earlier_allocations(step)};
    if (step == 0 && !allocations.list.empty() && allocations.list.back().end_step > 0) {
      log::warn("the run reached step ", allocations.list.back().end_step, " without a checkpoint, so it begins again");
    }
    allocations.list.push_back(own_allocation(step, layout));
    Recorder recorder(path_, allocations);
    if (path_ == output_dir_) {
      begin_in_place(step, recorder);
    } else {
      begin_new_folder(step, allocations);
    }
    recorder_.emplace(std::move(recorder));
    recorder_->begin(args_json, wants_events_ ? std::optional(events_directory()) : std::nullopt);
  }

  // Looked for before each write, since by now the old path may lead to another run.
  bool follow_move() {
    if (moved_ || !lock_.has_moved()) return moved_.has_value();
    moved_ = lock_.directory_wherever();
    if (recorder_) recorder_->move_to(path_ == output_dir_ ? *moved_ : *moved_ / path_.filename());
    return true;
  }

  void append_log(const std::string& line) {
    follow_move();
    if (recorder_) recorder_->append_log(line);
  }

  void note_checkpoint(int64_t step) {
    follow_move();
    if (recorder_) recorder_->note_checkpoint(step);
  }

  void set_data_summary(const std::string& summary) {
    if (recorder_) recorder_->set_data_summary(summary);
  }

  void set_status(const RunStatus& status) {
    follow_move();
    if (recorder_) {
      recorder_->set_status(status);
    } else if (status.state == "stopped" && !moved_ && foreign_records(latest_.path).empty()) {
      // The job scripts decide by the reason whether to requeue. A stopped run's step counts as saved.
      const int64_t step = ends_in_order(latest_status_.state) ? latest_status_.global_step : saved_step();
      Allocations allocations = latest_allocations_;
      allocations.list.push_back(own_allocation(step, {}));
      Recorder recorder(latest_.path, allocations);
      const RunStatus stopped{status.state, step, status.reason};
      if (latest_status_.state == "finished") return recorder.end_allocation(stopped);
      recorder.set_status(stopped);
    }
  }

 private:
  std::optional<int64_t> finished_step(const std::vector<fs::path>& checkpoints) const {
    if (latest_status_.state != "finished") return std::nullopt;
    const fs::path final = latest_.path / final_name;
    const std::optional<std::string> flaw = checkpoint::flaw_of_model(final, source_of_final(latest_, checkpoints));
    if (!flaw) return latest_status_.global_step;
    log::warn(final.string(), ' ', *flaw, ", so the run does not count as finished");
    return std::nullopt;
  }

  // A launch that began later than step 0 had a checkpoint, though a named one need not have been this run's.
  // A purge may have spared only the log, which people read.
  int64_t saved_step() const {
    if (!latest_.launch && latest_status_.state == "none" && latest_allocations_.list.empty()) {
      return last_line_with(latest_.path / log_name, "format_version").value_or(LogLine()).step;
    }
    int64_t step = latest_.launch && !named_ ? latest_.launch->start_step : 0;
    for (const Allocation& one : latest_allocations_.list) {
      step = std::max(step, ends_in_order(one.state) && one.end_step > one.start_step ? one.end_step : one.saved_step);
    }
    const bool is_only_witness = latest_allocations_.list.empty() && ends_in_order(latest_status_.state);
    return is_only_witness ? std::max(step, latest_status_.global_step) : step;
  }

  std::optional<int64_t> version_holding_named(int64_t step) const {
    for (const Folder& folder : folders_) {
      if (named_ && is_same(*named_, folder.path / checkpoint::checkpoint_name(step))) return folder.version;
    }
    return std::nullopt;
  }

  bool leaves_a_run(int64_t step) const { return is_new_run_ || (step == 0 && fs::exists(path_ / final_name)); }

  std::vector<Allocation> earlier_allocations(int64_t step) const {
    if (!launch_.continues || (step == 0 && leaves_a_run(step))) return {};
    for (const fs::path& folder : trace_lineage(folders_, *launch_.continues).folders) {
      std::vector<Allocation> earlier = (folder == latest_.path ? latest_allocations_ : read_allocations(folder)).list;
      if (!earlier.empty()) return earlier;
    }
    return {};
  }

  Allocation own_allocation(int64_t step, const Layout& layout) const {
    const std::optional<int64_t> job = cluster::environment_number("SLURM_JOB_ID");
    return {.job_id = job ? str(*job) : "",
            .host = cluster::host_name(),
            .lock_token = lock_.token(),
            .layout = layout,
            .start_time = std::round((wall_time() - cluster::seconds_since_start()) * 1000) / 1000,
            .start_step = step,
            .end_step = step};
  }

  // With add_version the folders of one run share a directory, named after the first of them.
  fs::path events_directory() const {
    fs::path first = path_;
    if (launch_.continues) {
      for (const fs::path& folder : trace_lineage(folders_, *launch_.continues).folders) {
        if (std::ranges::find(folders_, folder, &Folder::path)->launch) first = folder;
      }
    }
    return first == output_dir_ ? output_dir_ / events_name : output_dir_ / events_name / first.filename();
  }

  // The record comes last: if the launch dies before it, the next one does all this again.
  void begin_in_place(int64_t step, Recorder& recorder) {
    const bool leaves = leaves_a_run(step);
    std::vector<fs::path> stale = foreign_records(path_);
    std::erase(stale, path_ / log_name);  // cutting it spares the lines of others
    for (const fs::path& checkpoint : checkpoint::list_checkpoints(path_)) {
      const bool is_behind = launch_.continues && checkpoint::checkpoint_step(checkpoint) <= step;
      if (is_behind || (named_ && is_same(*named_, checkpoint))) continue;
      if (leaves || checkpoint::condition_of(checkpoint) != checkpoint::Condition::weights_only)
        stale.push_back(checkpoint);
    }
    for (const std::string_view model : {checkpoint::merged_name, final_name}) {
      if (leaves && fs::exists(path_ / model)) stale.push_back(path_ / model);
    }
    const bool has_log = fs::exists(path_ / log_name) && !fs::is_empty(path_ / log_name);
    if (!stale.empty() || (leaves && has_log && !launch_.continues)) set_aside(stale, leaves);
    cut_log(path_ / log_name, launch_.continues ? step : 0);
    if (is_new_run_) {
      write_launch(path_, launch_);
    } else {
      recorder.or_warn("launch", [&] { write_launch(path_, launch_); });
    }
  }

  void set_aside(const std::vector<fs::path>& stale, bool with_records) const {
    const fs::path folder = checkpoint::create_superseded_folder(path_);
    for (const std::string_view record : {args_name, log_name, status_name, allocations_name}) {
      if (with_records && fs::exists(path_ / record)) copy_durably(path_ / record, folder / record);
    }
    std::vector<std::string> names;
    for (auto entry = stale.rbegin(); entry != stale.rend(); ++entry) {  // the highest step stays longest
      io::publish(*entry, folder / entry->filename());
      names.push_back(entry->filename());
    }
    io::sync(path_);
    log::warn("moved ", names.empty() ? "the earlier log" : join(names), " to ", folder.string(),
              ", out of this run's way; delete it if you don't need it");
  }

  void begin_new_folder(int64_t step, const Allocations& allocations) const {
    const fs::path temporary = io::temporary_beside(path_), carried = temporary / log_name;
    fs::create_directory(temporary);
    io::write_file(carried, "");
    if (launch_.continues && step > 0) {
      for (const fs::path& folder : trace_lineage(folders_, *launch_.continues).folders) {
        if (!fs::is_empty(carried) || !fs::exists(folder / log_name)) continue;
        fs::copy_file(folder / log_name, carried, fs::copy_options::overwrite_existing);
        fs::permissions(carried, fs::perms::owner_write, fs::perm_options::add);
        cut_log(carried, step);
      }
    }
    io::sync(carried);
    write_launch(temporary, launch_);
    write_status(temporary, {"running", step}, true);
    write_allocations(temporary, allocations);
    io::publish(temporary, path_);
  }

  fs::path output_dir_;
  MadeDirectories made_;
  RunLock lock_;
  Launch launch_;
  std::optional<fs::path> named_;
  std::string model_;
  std::vector<Folder> folders_;
  const Folder& latest_;
  fs::path path_;
  bool wants_events_;
  RunStatus latest_status_;
  Allocations latest_allocations_;
  bool is_new_run_ = false;
  std::optional<Recorder> recorder_;  // from begin() on
  std::optional<fs::path> moved_;     // leads to output_dir once that has another name
};

}  // namespace

struct RunDirectory::State {
  cluster::Communicator ranks;
  fs::path output_dir;
  std::optional<io::File> held;  // output_dir, so that this rank can follow it
  bool has_moved = false;
  std::optional<Keeper> keeper;
  Findings findings;
  bool has_begun = false;
};

RunDirectory::RunDirectory(const RunConfig& config, const cluster::Communicator& ranks)
    : state_(new State{.ranks = ranks, .output_dir = config.output_dir}) {
  cluster::agree_patiently(ranks, opening, [&] {
    if (!ranks.is_root()) return;
    if (config.output_dir.empty()) refuse("output_dir is not set; name the directory for this run");
    try {
      state_->findings = state_->keeper.emplace(config).survey(config);
    } catch (const std::system_error& error) {
      refuse_file(error.code().value(), "output_dir: cannot use ", config.output_dir, ": ", error.code().message());
    }
  });
  state_->findings.broadcast(ranks);
  try {
    state_->held.emplace(state_->output_dir, io::File::Mode::read);
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): trying the room tells what is wrong
  }
}

bool RunDirectory::follow_move() {
  State& state = *state_;
  if (state.has_moved) return false;
  double moved = state.keeper && state.keeper->follow_move() ? 1 : 0;
  state.ranks.max("looking for output_dir", {&moved, 1});
  if (moved == 0) return false;
  state.has_moved = true;
  fs::path& path = state.findings.path;
  if (state.held) path = state.held->descriptor_path() / (path == state.output_dir ? "." : path.filename());
  return true;
}

bool RunDirectory::has_moved() const { return state_->has_moved; }

void RunDirectory::refuse_if_moved() {
  follow_move();
  if (!has_moved()) return;
  std::error_code unknown;  // an NFS client does not learn of a name that another gave
  const fs::path place = state_->held ? fs::canonical(state_->held->descriptor_path(), unknown) : "";
  std::string message = str("output_dir: ", state_->output_dir.string(), " was moved", place.empty() ? "" : " to ",
                            place.string(), " while the run was live. To resume, give its new place as output_dir");
  state_->ranks.broadcast("looking for output_dir", message);
  throw cluster::Agreed(ExitCode::bad_input, message);
}

int64_t RunDirectory::saved_step() const { return state_->findings.saved_step; }

void RunDirectory::note_checkpoint(int64_t step) {
  if (state_->keeper) state_->keeper->note_checkpoint(step);
}

RunDirectory::~RunDirectory() = default;

const fs::path& RunDirectory::path() const { return state_->findings.path; }

fs::path RunDirectory::stop_file() const { return state_->findings.stop_file; }

std::optional<int64_t> RunDirectory::finished_step() const { return state_->findings.finished_step; }

const std::vector<fs::path>& RunDirectory::checkpoints() const { return state_->findings.checkpoints; }

void RunDirectory::record_abort(int64_t step, const std::string& reason) {
  if (state_->keeper || !state_->has_begun) return set_status("failed", step, reason);
  try {
    write_status(path(), {.state = "failed", .global_step = step, .reason = reason}, true);
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the reason is about to be printed
  }
}

void RunDirectory::begin(int64_t step, const std::string& args_json, const Layout& layout, const Subject& subject) {
  state_->has_begun = true;
  if (state_->keeper) state_->keeper->begin(step, args_json, layout, subject);
}

void RunDirectory::append_log(const std::string& json_line) {
  if (state_->keeper) state_->keeper->append_log(json_line);
}

void RunDirectory::set_data_summary(const std::string& summary) {
  if (state_->keeper) state_->keeper->set_data_summary(summary);
}

void RunDirectory::set_status(const std::string& state, int64_t step, const std::string& reason) {
  if (state_->keeper) state_->keeper->set_status({.state = state, .global_step = step, .reason = reason});
}

}  // namespace longhaul::rundir
