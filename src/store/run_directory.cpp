#include "longhaul/store/run_directory.hpp"

#include <algorithm>
#include <cmath>
#include <ctime>
#include <iomanip>

#include "longhaul/base/log.hpp"
#include "longhaul/cluster/agree.hpp"
#include "longhaul/io/files.hpp"
#include "longhaul/io/model_weights.hpp"
#include "longhaul/store/adapter.hpp"

#include "base/paths.hpp"
#include "cluster/process.hpp"
#include "store/folders.hpp"
#include "store/history.hpp"
#include "store/recorder.hpp"
#include "store/run_lock.hpp"
#include "store/run_log.hpp"

namespace longhaul::store {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view opening = "opening output_dir";

std::string time_stamp() {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  return str(std::put_time(&local, "%Y%m%d-%H%M%S"));
}

bool is_same(const fs::path& a, const fs::path& b) {
  std::error_code ignored;
  return fs::equivalent(a, b, ignored);
}

std::optional<int64_t> finished_step_of(const fs::path& folder) {
  const RunStatus status = read_status(folder);
  const fs::path final = folder / final_name;
  const bool is_adapter = fs::exists(final / kAdapterConfigName);
  if (status.state != "finished" || !(is_adapter || fs::exists(final / "config.json"))) return std::nullopt;
  try {
    const io::ModelWeights headers_and_sizes(is_adapter ? final / kAdapterWeightsName : final);
    return status.global_step;
  } catch (const InputError&) {
    return std::nullopt;
  }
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
  std::vector<fs::path> checkpoints;

  void broadcast(const cluster::Communicator& ranks) {
    std::vector<std::string> fields{path, stop_file, finished_step ? str(*finished_step) : "none"};
    fields.insert(fields.end(), checkpoints.begin(), checkpoints.end());
    std::string text = join(fields, std::string(1, '\0'));
    ranks.broadcast(opening, text);
    fields.clear();
    std::istringstream in(text);
    for (std::string field; std::getline(in, field, '\0');) fields.push_back(field);
    *this = {fields.at(0), fields.at(1), parse_count(fields.at(2)), {fields.begin() + 3, fields.end()}};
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
        folders_(list_folders(output_dir_)),
        latest_(latest_folder(folders_)),
        path_(config.add_version ? output_dir_ / str('v', folders_[0].version + 1, '-', time_stamp()) : output_dir_),
        wants_events_(std::ranges::count(config.report_to, "tensorboard") > 0) {
    if (!config.add_version && latest_.version != Folder::unversioned) {
      refuse("output_dir: ", config.output_dir, " holds a run made with add_version (", latest_.path.string(),
             "); set add_version: true, or use another output_dir");
    }
    const auto check_outlives_run = [&](const char* key, const std::string& input) {
      if (!is_same(input, path_ / final_name)) return;
      refuse(key, ": ", input, " is what this run would replace; use another output_dir");
    };
    check_outlives_run("model", config.model);
    for (const std::string& adapter : config.adapters) check_outlives_run("adapters", adapter);
    for (const Folder& folder : folders_) repair_replacements(folder.path);
  }

  Findings survey() {
    const std::optional<int64_t> finished = finished_step_of(latest_.path);
    latest_status_ = read_status(latest_.path);
    latest_allocations_ = read_allocations(latest_.path);
    const std::string& request = launch_.resume_from_checkpoint;
    is_new_run_ = request != "auto" && !repeats_latest_launch(finished.has_value());
    if (is_new_run_) return {path_, lock_.stop_file()};
    if (request != "auto") {
      log::info("resume_from_checkpoint: ", request, " was obeyed by an earlier launch; this one continues that run. ",
                "To obey it again, use another output_dir.");
    }
    return {path_, lock_.stop_file(), finished, trace_lineage(folders_, folders_[0].version).checkpoints};
  }

  void begin(int64_t step, const std::string& args_json, const Layout& layout, const Subject& subject) {
    for (const Folder& folder : folders_) remove_temporaries(folder.path);
    launch_.start_step = step;
    launch_.continues = is_new_run_ ? version_holding_named(step) : folders_[0].version;
    Allocations allocations{subject, earlier_allocations(step)};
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

  void append_log(const std::string& line) {
    if (recorder_) recorder_->append_log(line);
  }

  void set_data_summary(const std::string& summary) {
    if (recorder_) recorder_->set_data_summary(summary);
  }

  void set_status(const RunStatus& status) {
    if (recorder_) {
      recorder_->set_status(status);
    } else if (status.state == "stopped") {
      // The job scripts decide by the reason whether to requeue.
      Allocations allocations = latest_allocations_;
      allocations.list.push_back(own_allocation(latest_status_.global_step, {}));
      Recorder recorder(latest_.path, allocations);
      const RunStatus stopped{status.state, latest_status_.global_step, status.reason};
      if (latest_status_.state == "finished") return recorder.end_allocation(stopped);
      recorder.set_status(stopped);
    }
  }

 private:
  // A requeued job repeats its command, `never` or path included, and must not go back each time.
  bool repeats_latest_launch(bool is_finished) const {
    const std::optional<Launch>& earlier = latest_.launch;
    return earlier && earlier->resume_from_checkpoint == launch_.resume_from_checkpoint &&
           changed_keys(earlier->keys, launch_.keys).empty() && (!is_finished || earlier->length == launch_.length);
  }

  std::optional<int64_t> version_holding_named(int64_t step) const {
    for (const Folder& folder : folders_) {
      if (named_ && is_same(*named_, folder.path / checkpoint_name(step))) return folder.version;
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
    std::vector<fs::path> stale;
    for (const fs::path& checkpoint : list_checkpoints(path_)) {
      const bool is_behind = launch_.continues && checkpoint_step(checkpoint) <= step;
      if (is_behind || (named_ && is_same(*named_, checkpoint))) continue;
      if (leaves || condition_of(checkpoint) != Condition::weights_only) stale.push_back(checkpoint);
    }
    if (leaves && fs::exists(path_ / final_name)) stale.push_back(path_ / final_name);
    if (!stale.empty()) set_aside(stale, leaves);
    cut_log(path_ / log_name, launch_.continues ? step : 0);
    if (is_new_run_) {
      write_launch(path_, launch_);
    } else {
      recorder.or_warn("launch", [&] { write_launch(path_, launch_); });
    }
  }

  void set_aside(const std::vector<fs::path>& stale, bool with_records) const {
    const std::string name = "superseded-" + time_stamp();
    fs::path folder = path_ / name;
    for (int number = 2; !fs::create_directory(folder); ++number) folder = path_ / str(name, '-', number);
    for (const std::string_view record : {args_name, log_name, status_name, allocations_name}) {
      if (with_records && fs::exists(path_ / record)) io::write_file(folder / record, io::read_file(path_ / record));
    }
    std::vector<std::string> names;
    for (auto entry = stale.rbegin(); entry != stale.rend(); ++entry) {  // the highest step stays longest
      io::publish(*entry, folder / entry->filename());
      names.push_back(entry->filename());
    }
    io::sync(path_);
    log::warn("moved ", join(names), " to ", folder.string(),
              ", out of this run's way; delete it if you don't need it");
  }

  void begin_new_folder(int64_t step, const Allocations& allocations) const {
    std::string carried;
    if (launch_.continues) {
      for (const fs::path& folder : trace_lineage(folders_, *launch_.continues).folders) {
        if (carried.empty()) carried = log_up_to(folder / log_name, step);
      }
    }
    const fs::path temporary = io::temporary_beside(path_);
    fs::create_directory(temporary);
    io::write_file(temporary / log_name, carried);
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
  std::vector<Folder> folders_;
  const Folder& latest_;
  fs::path path_;
  bool wants_events_;
  RunStatus latest_status_;
  Allocations latest_allocations_;
  bool is_new_run_ = false;
  std::optional<Recorder> recorder_;  // from begin() on
};

}  // namespace

struct RunDirectory::State {
  std::optional<Keeper> keeper;
  Findings findings;
  bool has_begun = false;
};

RunDirectory::RunDirectory(const RunConfig& config, const cluster::Communicator& ranks)
    : state_(std::make_unique<State>()) {
  cluster::agree_patiently(ranks, opening, [&] {
    if (!ranks.is_root()) return;
    if (config.output_dir.empty()) refuse("output_dir is not set; name the directory for this run");
    try {
      state_->findings = state_->keeper.emplace(config).survey();
    } catch (const std::system_error& error) {
      refuse_file(error.code().value(), "output_dir: cannot use ", config.output_dir, ": ", error.code().message());
    }
  });
  state_->findings.broadcast(ranks);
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

}  // namespace longhaul::store
