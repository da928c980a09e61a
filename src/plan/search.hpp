#pragma once

#include <map>
#include <memory>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

#include "longhaul/plan/choose.hpp"

#include "plan/time_model.hpp"

namespace longhaul {

// What the searches over one workload share. `work` must outlive it.
class WorkloadFacts {
 public:
  explicit WorkloadFacts(const Workload& workload);

  const HeldParams& held(const Mesh& mesh);
  const std::vector<Stage>& stages(int count);
  const BatchSize& batch(int data_ranks);

  const Workload& work;
  RowModel rows;
  std::unique_ptr<WorkloadFacts> frozen;  // of Workload::frozen

 private:
  std::unique_ptr<const Workload> frozen_work_;
  std::map<std::pair<int, int>, HeldParams> held_;  // by the tensor and expert sizes
  std::map<int, std::vector<Stage>> stages_;
  std::map<int, BatchSize> batches_;
};

// A candidate, with what it is ranked by.
struct Found {
  Candidate candidate;
  double load = 0;  // the share of the memory under the ceiling that its fullest stage takes
  double rank_seconds = 0;

  bool is_under_ceiling() const { return load <= 1; }

  // By speed, if both are under the ceiling; it must then take less than `margin` of the other's time. Else by memory.
  bool is_better_than(const Found& other, double margin = 1) const;
};

// Tries the layouts that obey a workload's keys on one allocation.
class Search {
 public:
  Search(WorkloadFacts& facts, const Allocation& allocation, const MemoryCeiling& ceiling);

  // The given mesh, or all that may be chosen. Refuses given sizes that cannot be.
  std::vector<Mesh> meshes() const;

  // The best layout of each of the best `count` meshes, best first. Never empty.
  std::vector<Found> best(size_t count);

  Found best_on(const Mesh& mesh, const Found* rival = nullptr);
  bool finds_a_fit();

  const MemoryLimits& whole_limits() const { return whole_; }  // of the allocation, whatever the ceiling

 private:
  std::vector<BatchSize> batches(const Mesh& mesh);
  std::vector<Layout> ways_to_hold(const Mesh& mesh, const BatchSize& batch) const;
  std::vector<Layout> ways_to_send(Layout layout);
  const LayerCosts& layer_costs(const Mesh& mesh, int64_t tokens);
  RankCosts costs(const Mesh& mesh, const BatchSize& batch);
  double plan_stages_of(Layout& layout, const RankCosts& costs);
  double rank_seconds(const Mesh& mesh, const StepTime& time);
  double least_seconds(Layout layout, const RankCosts& costs);
  Found evaluate(Layout layout, const RankCosts& costs);
  Found best_way_to_send(const Layout& layout, const RankCosts& costs);

  WorkloadFacts& facts_;
  const Workload& work_;
  int ranks_, neighbours_, ranks_per_node_;
  std::shared_ptr<const std::vector<int>> node_of_rank_;
  MemoryLimits whole_, limits_;
  std::unique_ptr<Search> frozen_;  // for its costs and its time alone
  TimeModel time_;
  std::map<std::tuple<int, int, int, int, int64_t>, LayerCosts> layer_costs_;
  std::map<std::tuple<int, int, int>, NodePlan> node_plans_;  // by the shard, tensor and expert sizes
};

}  // namespace longhaul
