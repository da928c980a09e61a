#include "train/memory_guard.hpp"

#include <algorithm>
#include <array>
#include <sstream>
#include <utility>

#include "longhaul/base/log.hpp"
#include "longhaul/cluster/agree.hpp"
#include "longhaul/cluster/oom_kills.hpp"
#include "longhaul/rundir/allocations.hpp"

namespace longhaul::train {
namespace {

constexpr std::string_view kGuardOperation = "recalling whether memory ran out";

// A layout that saves less than this would fail at the same place.
constexpr double kLeastSaving = 0.01;

// By its text, since CUDA, cuBLAS and NCCL give codes of their own, and an agreed failure keeps nothing else.
std::optional<Memory> memory_lacked_in(std::string_view message, bool on_gpu) {
  const auto says = [&](std::initializer_list<std::string_view> phrases) {
    return std::ranges::any_of(phrases, [&](auto phrase) { return message.find(phrase) != std::string_view::npos; });
  };
  if (says({"out of host memory", "bad_alloc", "could not allocate", "Cannot allocate memory", "of host memory ("})) {
    return Memory::host;
  }
  if (says({"out of memory", "_ALLOC_FAILED"})) return on_gpu ? Memory::gpu : Memory::host;
  return std::nullopt;
}

std::map<std::string, int64_t> gather_oom_kills(const cluster::Cluster& cluster) {
  const std::optional<cluster::OomKills> own = cluster.node().is_root() ? cluster::read_oom_kills() : std::nullopt;
  std::istringstream words(
      join(cluster.world().all_gather(kGuardOperation, own ? str(own->boot_id, ' ', own->count) : ""), " "));
  std::map<std::string, int64_t> counts;
  for (cluster::OomKills kills; words >> kills.boot_id >> kills.count;) counts[kills.boot_id] = kills.count;
  return counts;
}

}  // namespace

MemoryGuard::MemoryGuard(std::filesystem::path output_dir, const Hardware& hardware, const cluster::Cluster& cluster)
    : output_dir_(std::move(output_dir)), allocation_(hardware.allocation), cluster_(cluster) {
  const cluster::Communicator& world = cluster.world();
  std::array negated{-static_cast<double>(hardware.device->total_bytes())};
  world.max(kGuardOperation, negated);
  capacity_ = {.gpu = -negated[0], .host = *allocation_.host_memory};

  std::string text;
  cluster::agree(world, kGuardOperation, [&] {
    if (world.is_root()) text = rundir::to_text(rundir::read_memory_record(output_dir_));
  });
  world.broadcast(kGuardOperation, text);
  record_ = rundir::memory_record_from(text);
  if (record_.latest && !record_.latest->lacked) look_for_kill();
}

// Between two allocations a node's kills are other jobs', and a launch that left no word may have been preempted. There
// the batch script has asked in time.
void MemoryGuard::look_for_kill() {
  const rundir::Attempt& latest = *record_.latest;
  std::array found{latest.slurm_launch == rundir::this_slurm_launch() && latest.saw_oom_kill_here() ? 1.0 : 0.0};
  cluster_.world().max(kGuardOperation, found);
  if (found[0] == 0) return;
  log::info("note: the launch before this one was killed for lack of host memory");
  record_.note_shortage(Memory::host, std::nullopt);
}

LayoutChoice MemoryGuard::choose(const Workload& work) const {
  return choose_after(record_.shortages, capacity_, work, allocation_);
}

void MemoryGuard::begin(const Workload& work, const Layout& layout, int64_t step) {
  rundir::Attempt next{
      .slurm_launch = rundir::this_slurm_launch(),
      .time = rundir::wall_time(),
      .use = {.ranks = allocation_.ranks(), .capacity = capacity_, .planned = planned_bytes(layout, work.on_gpu)},
      .start_step = step,
      .saves_in_background = work.run.save_in_background.value_or(layout.has_room_for_snapshot),
      .oom_kills = gather_oom_kills(cluster_)};
  if (const auto failed = std::exchange(record_.latest, std::nullopt); failed && failed->lacked) {
    check_differs(work, *failed, next);
  }
  record_.latest = std::move(next);
  has_begun_ = true;
  if (cluster_.world().is_root()) write();    // a lack of room is told by the check of room that follows
  cluster_.world().barrier(kGuardOperation);  // or a rank's failure could be overwritten
}

void MemoryGuard::check_differs(const Workload& work, const rundir::Attempt& failed, const rundir::Attempt& next) {
  const Memory memory = *failed.lacked;
  const double too_much = failed.use.planned.of(memory);
  const auto is_less = [&](const MemoryBytes& planned) { return planned.of(memory) < (1 - kLeastSaving) * too_much; };
  const bool may_have_copied = failed.saves_in_background && failed.end_step != failed.start_step;
  const bool is_alike = failed.use.ranks == next.use.ranks && Shortage{memory, failed.use}.bears_on(capacity_);
  if (!is_alike || is_less(next.use.planned)) return;
  if (memory == Memory::host && may_have_copied && !next.saves_in_background) return;

  const Layout leanest = choose(without_layout_keys(work)).taken().layout;
  const bool is_fixed = is_less(planned_bytes(leanest, work.on_gpu));
  const std::string fault = str("the launch before this one ran out of ", memory == Memory::gpu ? "GPU" : "host",
                                " memory with a layout estimated at ", format_bytes(too_much), " a rank, and ",
                                is_fixed ? "the given keys allow none that needs less" : "no layout needs less", " on ",
                                allocation_.describe());
  if (next.start_step > failed.start_step) return log::warn(fault, "; it had saved, so this one goes on as it did");
  if (cluster_.world().is_root()) write();  // without the failed attempt, so that the user can overrule this
  const std::string advice =
      is_fixed ? str("With the layout and memory keys left at auto it would take ", leanest.describe(),
                     ", micro-batch ", leanest.batch.micro, ", ", describe_recomputation(leanest.fullest()), '.')
               : str(memory == Memory::host ? "Give the job more memory. " : "", memory_advice(work, leanest));
  throw cluster::Agreed(ExitCode::bad_input, str(fault, ". ", advice, " The same command tries once more"));
}

bool MemoryGuard::note_failure(std::string& message, int64_t step) {
  const std::optional<Memory> memory = memory_lacked_in(message, allocation_.on_gpu);
  if (!memory || !has_begun_) return false;
  record_.note_shortage(*memory, step);
  if (write()) message += str(message.ends_with('.') ? " " : ". ", rundir::kPlansWithLess);
  return true;
}

void MemoryGuard::end() {
  if (!has_begun_ || record_.latest->lacked || !cluster_.world().is_root()) return;
  record_.latest.reset();
  has_begun_ = false;
  write();
}

}  // namespace longhaul::train
