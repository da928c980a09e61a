#include "longhaul/checkpoint/saver.hpp"

#include <algorithm>
#include <array>
#include <future>
#include <iomanip>

#include "longhaul/base/log.hpp"
#include "longhaul/base/stopwatch.hpp"
#include "longhaul/cluster/agree.hpp"
#include "longhaul/io/hdf5.hpp"

#include "checkpoint/folders.hpp"
#include "checkpoint/manifest.hpp"
#include "checkpoint/model_files.hpp"
#include "checkpoint/pruner.hpp"
#include "cluster/process.hpp"

namespace longhaul::checkpoint {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view saving = "saving a checkpoint", receipts_folder = "receipts";
constexpr std::chrono::milliseconds receipts_interval{500};

// What each rank wrote; nothing if one of them failed.
using Reports = std::optional<std::vector<std::string>>;

// What a thread did.
struct Work {
  std::string report, error;
  double seconds = 0;
};

Work attempt(const std::function<std::string()>& task) {
  const Stopwatch watch;
  Work work;
  try {
    work.report = task();
  } catch (const std::exception& error) {
    work.error = str(cluster::this_rank(), ": ", error.what());
  }
  work.seconds = watch.seconds();
  return work;
}

// Returns a report for add_report(): the file, then its regions, as words. A rank with nothing to store has no file.
std::string write_regions(const fs::path& directory, int rank, const Manifest& manifest, std::vector<Region> regions) {
  std::erase_if(regions, [&](const Region& region) {
    return region.box.size() == 0 || (region.slot != Slot::weight && !manifest.has_optimizer);
  });
  if (regions.empty()) return "";
  std::map<std::string, size_t> index_of;
  for (size_t index = 0; index < manifest.tensors.size(); ++index) index_of[manifest.tensors[index].name] = index;

  const std::string name = str("rank-", std::setfill('0'), std::setw(5), rank, ".h5");
  io::Hdf5Writer writer(directory / name);
  writer.set_integer("format_version", checkpoint_format);
  writer.set_integer("step", manifest.progress.step);
  std::ostringstream listing;
  for (Region& region : regions) {
    if (!index_of.contains(region.name)) fail(region.name, " is not among the model's tensors");
    const size_t tensor = index_of[region.name];
    const Box& box = region.box;
    std::vector<int64_t> shape{box.rows, box.columns};
    if (manifest.tensors[tensor].shape.size() == 1) shape.pop_back();
    writer.create(dataset_name(region.name, region.slot, box), io::ValueType::float32, shape)
        .write_rows(0, box.rows, region.values().get());
    region.values = nullptr;  // frees its copy of the state
    listing << ' ' << tensor << ' ' << static_cast<int>(region.slot) << ' '
            << join(std::array{box.row, box.rows, box.column, box.columns}, " ");
  }
  writer.finish();
  const StoredFile file = describe_file(directory, name);
  return str(file.name, ' ', file.bytes, ' ', file.digest, listing.str());
}

void add_report(Contents& contents, const std::string& report) {
  std::istringstream words(report);
  StoredFile file;
  if (!(words >> file.name >> file.bytes >> file.digest)) return;
  size_t tensor = 0, slot = 0;
  for (Box box; words >> tensor >> slot >> box.row >> box.rows >> box.column >> box.columns;) {
    contents.regions.at(tensor).at(slot).push_back({std::ssize(contents.files), box});
  }
  contents.files.push_back(file);
}

}  // namespace

// A save has two stages, each on a thread and each ended by a vote: all ranks write, then rank 0 publishes or, if any
// failed, clears up. The first vote may be a long step away, so a rank that has written its share also leaves a receipt
// on the disk, and rank 0 publishes as soon as it knows by either way.
struct Saver::State {
  State(cluster::Communicator ranks, fs::path run_directory, int64_t limit)
      : world(std::move(ranks)), directory(std::move(run_directory)), pruner(limit) {}

  cluster::Communicator world;
  fs::path directory;
  Pruner pruner;

  // Read once: their source may be a checkpoint that is pruned, or a cache that is purged, while the run goes on.
  std::optional<ModelFiles> model_files;

  enum class Stage { idle, writing, publishing } stage = Stage::idle;
  Manifest manifest;
  fs::path temporary;
  Stopwatch since_begin;
  OnPublished on_published;
  SaveOutcome outcome;
  std::future<Work> work, concluding;  // waited for while the members above still live
  std::promise<Reports> vote;          // last: breaking it ends `concluding`

  fs::path receipt_of(size_t rank) const { return temporary / receipts_folder / std::to_string(rank); }

  std::string write(std::vector<Region> regions) const {
    // One level at a time, so that a run directory that was moved or deleted is not made again.
    for (const fs::path& folder : {temporary, temporary / receipts_folder}) fs::create_directory(folder);
    const std::string report = write_regions(temporary, world.rank(), manifest, std::move(regions));
    io::replace_file(receipt_of(world.rank()), report);
    return report;
  }

  Reports await_reports(std::future<Reports> voted) const {
    std::vector<std::string> reports;
    while (voted.wait_for(receipts_interval) != std::future_status::ready) {
      try {
        while (fs::exists(receipt_of(reports.size()))) reports.push_back(io::read_file(receipt_of(reports.size())));
      } catch (const std::exception&) {
        break;  // the vote will tell
      }
      if (std::ssize(reports) == world.size()) return reports;
    }
    return voted.get();
  }

  void take_model_files(const fs::path& source) {
    if (model_files) return;
    if (!source.empty() && !fs::exists(source)) log::warn(source.string(), " is gone; saving without its tokenizer");
    model_files = read_model_files(source);
  }

  void publish(const std::vector<std::string>& reports) {
    take_model_files(manifest.source.directory);
    remove_quietly(temporary / receipts_folder);
    Contents contents{manifest, {}, std::vector<TensorRegions>(manifest.tensors.size())};
    for (const std::string& report : reports) add_report(contents, report);
    write_model_files(temporary / model_folder, *model_files);
    for (const auto& [name, content] : *model_files) {
      contents.files.push_back(describe_file(temporary, str(model_folder, '/', name)));
    }
    write_contents(temporary, contents);
    if (fs::exists(directory / log_name)) io::sync(directory / log_name);

    const fs::path name = directory / checkpoint_name(manifest.progress.step);
    const bool adds_nothing = !manifest.has_optimizer && fs::exists(name) && condition_of(name) == Condition::resumable;
    if (!adds_nothing) replace_directory(temporary, name);
    if (on_published) on_published(since_begin.seconds());
    try {
      pruner.prune(directory, manifest);
    } catch (const std::exception& error) {
      log::warn("old checkpoints stay for now: ", error.what());
    }
  }

  Work conclude(const Reports& reports) {
    const Work published = attempt([&] {
      if (reports) publish(*reports);
      return "";
    });
    remove_quietly(temporary);
    return published;
  }

  // Once the stage's work is done on every rank.
  std::optional<SaveOutcome> advance() {
    const Work mine = work.valid() ? work.get() : Work();
    std::array slowest_and_failed{mine.seconds, mine.error.empty() ? 0.0 : world.size() - world.rank()};
    world.max(saving, slowest_and_failed);
    outcome.seconds += slowest_and_failed[0];
    if (slowest_and_failed[1] > 0) {
      outcome.error = mine.error;
      world.broadcast(saving, outcome.error, world.size() - static_cast<int>(slowest_and_failed[1]));
    }
    if (stage == Stage::publishing) {
      stage = Stage::idle;
      return outcome;
    }
    stage = Stage::publishing;
    std::vector<std::string> reports = world.all_gather(saving, mine.report);
    vote.set_value(outcome.error.empty() ? Reports(std::move(reports)) : std::nullopt);
    work = std::move(concluding);
    return std::nullopt;
  }
};

Saver::Saver(const cluster::Communicator& world, const fs::path& run_directory, int64_t total_limit)
    : state_(std::make_unique<State>(world, run_directory, total_limit)) {}

Saver::~Saver() = default;

void Saver::take_model_files(const fs::path& source) {
  cluster::agree(state_->world, "reading the model's small files", [&] {
    if (state_->world.is_root()) state_->take_model_files(source);
  });
}

void Saver::move_to(const fs::path& run_directory) {
  if (pending()) fail("the save of step ", state_->outcome.step, " is still pending");
  state_->directory = run_directory;
}

void Saver::begin(const Manifest& manifest, std::vector<Region> regions, OnPublished on_published) {
  if (pending()) fail("the save of step ", state_->outcome.step, " is still pending");
  State& state = *state_;
  std::string name = io::temporary_beside(checkpoint_name(manifest.progress.step));
  state.world.broadcast(saving, name);
  state.temporary = state.directory / name;
  state.manifest = manifest;
  state.since_begin.lap();
  state.on_published = std::move(on_published);
  state.outcome = {manifest.progress.step};
  state.stage = State::Stage::writing;
  state.vote = {};
  state.work = std::async(std::launch::async, [&state, regions = std::move(regions)]() mutable {
    return attempt([&] { return state.write(std::move(regions)); });
  });
  if (!state.world.is_root()) return;
  state.concluding = std::async(std::launch::async, [&state, voted = state.vote.get_future()]() mutable {
    return state.conclude(state.await_reports(std::move(voted)));
  });
}

bool Saver::pending() const { return state_->stage != State::Stage::idle; }

std::optional<SaveOutcome> Saver::poll() {
  if (!pending()) return std::nullopt;
  const std::future<Work>& work = state_->work;
  double busy = work.valid() && work.wait_for(std::chrono::seconds(0)) != std::future_status::ready ? 1 : 0;
  state_->world.max(saving, {&busy, 1});
  return busy > 0 ? std::nullopt : state_->advance();
}

std::optional<SaveOutcome> Saver::finish() {
  std::optional<SaveOutcome> outcome;
  while (pending()) {
    cluster::agree_patiently(state_->world, saving, [&] {
      if (state_->work.valid()) state_->work.wait();
    });
    outcome = state_->advance();
  }
  return outcome;
}

}  // namespace longhaul::checkpoint
