#pragma once

#include <vector>

#include "longhaul/plan/allocation.hpp"
#include "longhaul/plan/layout.hpp"
#include "longhaul/plan/step_time.hpp"

#include "plan/row_model.hpp"
#include "plan/stage_memory.hpp"

namespace longhaul {

// Estimates a step from declared costs and an allocation's rates. `work` and `rows` must outlive it.
class TimeModel {
 public:
  // `whole` is of a rank that is alone. `frozen` is the model of Workload::frozen, and must outlive this too.
  TimeModel(const Workload& work, const Allocation& allocation, RowModel& rows, const HeldParams& whole,
            const TimeModel* frozen);

  StepTime step(const Layout& layout, const RankCosts& costs) const;

 private:
  // Of the usual row, forward and backward.
  struct LayerWork {
    double product_flops = 0;  // of one of the three products with each parameter that a token passes
    double mixing_flops = 0;
    double wide_flops = 0;                      // of mixing that a GPU does in float32, which the above leaves out
    double parameters = 0;                      // that a token passes, with the adapters'
    double experts = 0, expert_parameters = 0;  // how many, and the routed part of the above
  };

  // A micro-batch of the busiest data rank.
  struct Micro {
    double count = 0;   // in a step
    double rows = 0;    // of the usual size
    double tokens = 0;  // of a sequence rank, with padding
  };

  struct Link {
    double rate = 0, latency = 0;  // bytes a second, and the seconds of a call that moves none

    double seconds(double bytes, double calls) const { return bytes / rate + calls * latency; }
  };

  // Among the ranks that hold the same.
  struct ReplicaLinks {
    int ranks = 1;
    Link direct;
    Spread spread;  // of one node unless they go by node, and then over these two links
    Link on_node, across;
  };

  struct Links {
    Link tensor, ulysses, ring, experts, pipeline;
    ReplicaLinks shards, expert_replicas;
  };

  // Collectives on each unit of a stage. Together they move so many bytes for each parameter, and for each that trains.
  struct Rounds {
    double count = 0;
    Held bytes_each;
  };

  struct Traffic {
    double bytes = 0, seconds = 0;

    Traffic operator+(const Traffic& more) const { return {bytes + more.bytes, seconds + more.seconds}; }
  };

  Micro micro_batch(const Layout& layout) const;
  Links links(const Layout& layout) const;
  double exposed(double transfer, double compute) const;
  StepTime pass(const Layout& layout, const RankCosts& costs, const StagePlan& plan, const Micro& micro,
                const Links& links) const;
  // Replicas that go by node run `near` within it and `far` between nodes. Others run `near` among them all.
  Traffic among_replicas(const Mesh& mesh, const HeldParams& held, const Stage& stage, const Links& links,
                         const Rounds& near, const Rounds& far) const;
  double products(const Held& unit) const;
  double ring_efficiency(int ring_ranks) const;  // of attention, against no ring
  double head_seconds(const Mesh& mesh, const HeldParams& held, const Micro& micro) const;
  StepTime update(const Layout& layout, const RankCosts& costs, const Stage& stage, const Links& links,
                  double pass_seconds) const;

  const Workload& work_;
  RowModel& rows_;
  const TimeModel* frozen_;
  Rates rates_;
  double product_rate_;
  int neighbours_, ranks_per_node_;
  std::vector<LayerWork> layers_;
  TowerWork tower_;
};

}  // namespace longhaul
