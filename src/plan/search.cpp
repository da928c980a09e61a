#include "plan/search.hpp"

#include <algorithm>
#include <limits>
#include <utility>

#include "longhaul/plan/micro_batches.hpp"
#include "longhaul/plan/nodes.hpp"
#include "longhaul/plan/pipeline.hpp"

namespace longhaul {
namespace {

// On one mesh, a larger micro-batch, a higher ZeRO stage or offloading must gain this much to be taken.
constexpr double kWorthwhile = 0.99;

// A mesh that leaves ranks without a row wins only on rows so short that splitting them is mostly overhead. The
// estimate is least sure there, so that mesh must win by far.
constexpr double kIdleRankPenalty = 2;

constexpr double kUnlimited = std::numeric_limits<double>::infinity();

MemoryLimits limits_of(const Workload& work, const Allocation& allocation, const MemoryCeiling& ceiling) {
  const double host = work.on_gpu ? allocation.host_memory.value_or(kUnlimited) : allocation.device_memory;
  return {.device = std::min(ceiling.device, kUsableShare * allocation.device_memory),
          .host = std::min(ceiling.host, kUsableShare * host),
          .on_gpu = work.on_gpu,
          .must_hold_snapshot = work.run.save_in_background == true};
}

// A CPU's memory is the host's, so offloading gains nothing there.
std::vector<bool> offload_options(std::optional<bool> given, const Workload& work) {
  if (given) return {*given};
  return work.on_gpu && !work.evaluates_only ? std::vector{false, true} : std::vector{false};
}

// Stage 0 sends as much as stage 1, and holds more.
std::vector<int64_t> zero_options(std::optional<int64_t> given, const Mesh& mesh) {
  if (mesh.shard_size() == 1) return {0};
  return given ? std::vector{*given} : std::vector<int64_t>{1, 2, 3};
}

// In the order of preference. NCCL's own collectives also pool a node's cards, and round nothing, so on GPUs another
// way must gain. Over MPI every rank would send to every other.
std::vector<Crossing> crossing_options(const Workload& work, const Layout& layout) {
  if (layout.nodes.dense.nodes == 1) return {Crossing::direct};
  const bool has_repeats = layout.zero_stage >= 2;  // else nothing crosses more than once a step anyway
  const std::string& given = work.run.between_nodes;
  if (given == name_of(Crossing::direct)) return {Crossing::direct};
  if (given != "auto") {
    return {has_repeats && given == name_of(Crossing::once_a_step) ? Crossing::once_a_step : Crossing::by_node};
  }
  std::vector options{Crossing::by_node};
  if (has_repeats) options.insert(options.begin(), Crossing::once_a_step);
  options.insert(work.on_gpu ? options.begin() : options.end(), Crossing::direct);
  return options;
}

// A CPU's cores do the copying themselves, so overlapping gains nothing there.
std::vector<bool> overlap_options(const Workload& work, const Mesh& mesh) {
  if (mesh.size(Axis::pipeline) == 1 || work.evaluates_only) return {false};
  if (work.run.pipeline_overlap) return {*work.run.pipeline_overlap};
  return work.on_gpu ? std::vector{false, true} : std::vector{false};
}

}  // namespace

WorkloadFacts::WorkloadFacts(const Workload& workload) : work(workload), rows(workload) {
  if (!work.frozen) return;
  frozen_work_ = std::make_unique<const Workload>(work.of_frozen_model());
  frozen = std::make_unique<WorkloadFacts>(*frozen_work_);
}

const HeldParams& WorkloadFacts::held(const Mesh& mesh) {
  const int tensor = mesh.size(Axis::tensor);
  return held_.try_emplace({tensor, mesh.experts}, work, tensor, mesh.experts).first->second;
}

const std::vector<Stage>& WorkloadFacts::stages(int count) {
  std::vector<Stage>& stages = stages_[count];
  if (stages.empty()) stages = plan_stages(work.model, count, rows.usual());
  return stages;
}

const BatchSize& WorkloadFacts::batch(int data_ranks) {
  const auto [entry, is_new] = batches_.try_emplace(data_ranks);
  if (is_new) entry->second = share_batch(work.run, work.global_batch, data_ranks);
  return entry->second;
}

bool Found::is_better_than(const Found& other, double margin) const {
  if (is_under_ceiling() && other.is_under_ceiling()) return rank_seconds < margin * other.rank_seconds;
  if (candidate.fits != other.candidate.fits) return candidate.fits;
  return load < other.load;
}

Search::Search(WorkloadFacts& facts, const Allocation& allocation, const MemoryCeiling& ceiling)
    : facts_(facts),
      work_(facts.work),
      ranks_(allocation.ranks()),
      neighbours_(allocation.neighbours()),
      ranks_per_node_(allocation.most_ranks_on_a_node()),
      node_of_rank_(std::make_shared<const std::vector<int>>(allocation.node_of_rank)),
      whole_(limits_of(work_, allocation, {})),
      limits_(limits_of(work_, allocation, ceiling)),
      frozen_(facts.frozen ? std::make_unique<Search>(*facts.frozen, allocation, ceiling) : nullptr),
      time_(work_, allocation, facts.rows, facts.held({}), frozen_ ? &frozen_->time_ : nullptr) {}

std::vector<Mesh> Search::meshes() const {
  if (gives_sizes(work_.run)) return {plan_mesh(work_.run, work_.model, ranks_, work_.frozen)};
  std::vector<Mesh> found = allowed_meshes(work_.model, ranks_, neighbours_, work_.frozen);
  // A given ZeRO stage needs ranks to shard over.
  if (work_.run.zero_stage > 0 && ranks_ > 1)
    std::erase_if(found, [](const Mesh& mesh) { return mesh.shard_size() == 1; });
  return found;
}

std::vector<BatchSize> Search::batches(const Mesh& mesh) {
  return micro_batch_options(work_, mesh, facts_.batch(mesh.size(Axis::data)));
}

// Without their stages. The first would be the fastest, if memory were no object.
std::vector<Layout> Search::ways_to_hold(const Mesh& mesh, const BatchSize& batch) const {
  const std::vector<int64_t> zero_stages = zero_options(work_.run.zero_stage, mesh);
  std::vector<Layout> ways;
  for (const bool activations : offload_options(work_.run.offload_activations, work_)) {
    for (const bool optimizer : offload_options(work_.run.offload_optimizer, work_)) {
      for (const int64_t zero : zero_stages) {
        ways.push_back({.mesh = mesh,
                        .batch = batch,
                        .zero_stage = zero,
                        .offload_activations = activations,
                        .offload_optimizer = optimizer});
      }
    }
  }
  return ways;
}

// The same layout with each way for its traffic to go.
std::vector<Layout> Search::ways_to_send(Layout layout) {
  const Mesh& mesh = layout.mesh;
  const auto [entry, is_new] = node_plans_.try_emplace({mesh.shard_size(), mesh.size(Axis::tensor), mesh.experts});
  if (is_new) {
    entry->second = {.dense = spread_of(mesh, *node_of_rank_, Owners::dense),
                     .experts = spread_of(mesh, *node_of_rank_, Owners::experts),
                     .node_of_rank = node_of_rank_};
  }
  layout.nodes = entry->second;
  std::vector<Layout> ways;
  for (const bool overlaps : overlap_options(work_, mesh)) {
    for (const Crossing crossing : crossing_options(work_, layout)) {
      layout.overlaps_pipeline = overlaps;
      layout.nodes.crossing = crossing;
      ways.push_back(layout);
    }
  }
  return ways;
}

const LayerCosts& Search::layer_costs(const Mesh& mesh, int64_t tokens) {
  const std::tuple key{mesh.size(Axis::tensor), mesh.size(Axis::ulysses), mesh.size(Axis::ring), mesh.experts, tokens};
  return layer_costs_.try_emplace(key, work_, mesh, tokens).first->second;
}

RankCosts Search::costs(const Mesh& mesh, const BatchSize& batch) {
  const int64_t training = facts_.rows.most_tokens(mesh, batch, work_.rows.longest);
  const int64_t validation = facts_.rows.most_tokens(mesh, batch, work_.longest_validation_row);
  const auto costs_in = [&](Search& search) {
    return RankCosts{.held = search.facts_.held(mesh),
                     .training = search.layer_costs(mesh, training),
                     .validation = validation > training ? &search.layer_costs(mesh, validation) : nullptr};
  };
  RankCosts declared = costs_in(*this);
  if (frozen_) {
    declared.frozen =
        std::make_shared<const FrozenCosts>(FrozenCosts{.work = frozen_->work_,
                                                        .costs = costs_in(*frozen_),
                                                        .stages = frozen_->facts_.stages(mesh.size(Axis::pipeline))});
  }
  return declared;
}

// Returns the load of the fullest.
double Search::plan_stages_of(Layout& layout, const RankCosts& costs) {
  double load = 0;
  for (const Stage& stage : facts_.stages(layout.mesh.size(Axis::pipeline))) {
    layout.stages.push_back(plan_stage(work_, layout, costs, stage, static_cast<int>(layout.stages.size()), limits_));
    load = std::max(load, limits_.load(layout.stages.back().memory));
  }
  return load;
}

double Search::rank_seconds(const Mesh& mesh, const StepTime& time) {
  return time.total() * (facts_.rows.dealt(mesh.size(Axis::data)).leaves_a_rank_out ? kIdleRankPenalty : 1);
}

// With no recomputation.
double Search::least_seconds(Layout layout, const RankCosts& costs) {
  for (const Stage& stage : facts_.stages(layout.mesh.size(Axis::pipeline))) {
    layout.stages.push_back({.stage = stage, .keep = std::vector(stage.layers(), Keep::everything)});
  }
  double least = kUnlimited;
  for (const Layout& way : ways_to_send(std::move(layout))) {
    least = std::min(least, rank_seconds(way.mesh, time_.step(way, costs)));
  }
  return least;
}

Found Search::evaluate(Layout layout, const RankCosts& costs) {
  Found found{.candidate = {.fits = true}, .load = plan_stages_of(layout, costs)};
  Candidate& candidate = found.candidate;
  for (const StagePlan& plan : layout.stages) {
    const double host = host_bytes(plan.memory, work_.on_gpu);
    candidate.node_bytes = std::max(candidate.node_bytes, host * ranks_per_node_);
    if (whole_.load(plan.memory) > 1) candidate.fits = false;
    if (host + plan.memory.snapshot > limits_.host) layout.has_room_for_snapshot = false;
  }
  candidate.memory = layout.fullest().memory;
  candidate.time = time_.step(layout, costs);
  found.rank_seconds = rank_seconds(layout.mesh, candidate.time);
  candidate.layout = std::move(layout);
  return found;
}

Found Search::best_way_to_send(const Layout& layout, const RankCosts& costs) {
  std::optional<Found> best;
  for (Layout& way : ways_to_send(layout)) {
    Found found = evaluate(std::move(way), costs);
    if (!best || found.is_better_than(*best, kWorthwhile)) best = std::move(found);
  }
  return std::move(*best);
}

// Micro-batches that could not beat `rival` are not tried.
Found Search::best_on(const Mesh& mesh, const Found* rival) {
  std::optional<Found> best;
  for (const BatchSize& batch : batches(mesh)) {
    const RankCosts declared = costs(mesh, batch);
    const std::vector<Layout> ways = ways_to_hold(mesh, batch);
    if (best) {
      if (!best->is_under_ceiling()) break;  // a larger micro-batch needs more yet
      const double to_beat =
          std::min(kWorthwhile * best->rank_seconds, rival != nullptr ? rival->rank_seconds : kUnlimited);
      if (least_seconds(ways.front(), declared) >= to_beat) continue;
    }
    bool any_is_under = false;
    for (const Layout& way : ways) {
      Found found = best_way_to_send(way, declared);
      any_is_under = any_is_under || found.is_under_ceiling();
      // The later ways only save memory, of which this has enough.
      const bool is_ideal =
          &way == &ways.front() && found.is_under_ceiling() && found.candidate.time.recomputation == 0;
      if (!best || found.is_better_than(*best, kWorthwhile)) best = std::move(found);
      if (is_ideal) break;
    }
    if (!any_is_under) break;
  }
  return std::move(*best);
}

// Meshes are tried in the order of the time that they would take with memory to spare, until that cannot place.
std::vector<Found> Search::best(size_t count) {
  std::vector<std::pair<double, Mesh>> hopes;
  for (const Mesh& mesh : meshes()) {
    double least = kUnlimited;
    for (const BatchSize& batch : batches(mesh)) {
      least = std::min(least, least_seconds(ways_to_hold(mesh, batch).front(), costs(mesh, batch)));
    }
    hopes.emplace_back(least, mesh);
  }
  std::ranges::stable_sort(hopes, {}, &std::pair<double, Mesh>::first);

  std::vector<Found> placed;
  for (const auto& [least, mesh] : hopes) {
    const Found* last = placed.size() == count && placed.back().is_under_ceiling() ? &placed.back() : nullptr;
    if (last != nullptr && least >= last->rank_seconds) break;
    Found found = best_on(mesh, last);
    const auto place = std::ranges::find_if(placed, [&](const Found& other) { return found.is_better_than(other); });
    placed.insert(place, std::move(found));
    if (placed.size() > count) placed.pop_back();
  }
  return placed;
}

bool Search::finds_a_fit() {
  for (const Mesh& mesh : meshes()) {
    const BatchSize batch = batches(mesh).front();
    const RankCosts declared = costs(mesh, batch);
    const std::vector<Stage>& stages = facts_.stages(mesh.size(Axis::pipeline));
    const auto fits = [&](const Layout& way) {
      int index = 0;
      return std::ranges::all_of(stages, [&](const Stage& stage) {
        return limits_.load(plan_stage(work_, way, declared, stage, index++, limits_).memory) <= 1;
      });
    };
    for (const Layout& way : ways_to_hold(mesh, batch)) {
      if (std::ranges::any_of(ways_to_send(way), fits)) return true;
    }
  }
  return false;
}

}  // namespace longhaul
