// What to do when no layout fits.
#include <algorithm>

#include "longhaul/base/arithmetic.hpp"
#include "longhaul/base/error.hpp"
#include "longhaul/plan/choose.hpp"

#include "plan/search.hpp"

namespace longhaul {
namespace {

constexpr int kMostRanksTried = 8192, kUsualRanksPerNode = 8;

// Every count is tried up to so many steps of a rank or a node. Then the steps grow, to this share of the count.
constexpr int kFineSteps = 64, kCoarseShare = 8;

int next_count(int ranks, int step, int per_node) {
  if (ranks < kFineSteps * step) return static_cast<int>(round_up(ranks + 1, step));
  return static_cast<int>(round_up(ranks + ranks / kCoarseShare, kUsualRanksPerNode * per_node));
}

bool fits_on(WorkloadFacts& facts, const Allocation& allocation) {
  try {
    return Search(facts, allocation, {}).finds_a_fit();
  } catch (const InputError&) {
    return false;  // the given sizes do not divide these ranks
  }
}

std::string shortage(const Workload& work, const Allocation& allocation, const Candidate& leanest) {
  WorkloadFacts facts(work);
  const MemoryLimits limits = Search(facts, allocation, {}).whole_limits();
  const auto beyond = [](double needed, const char* what, double usable) {
    return str(format_bytes(needed), what, ", which is ", format_bytes(needed - usable), " more than the ",
               format_bytes(usable), " that can be used (", fixed(100 * kUsableShare, 0), "% of ",
               format_bytes(usable / kUsableShare), ')');
  };
  if (leanest.memory.total() > limits.device) return beyond(leanest.memory.total(), " a rank", limits.device);
  double host = 0;
  for (const StagePlan& plan : leanest.layout.stages) host = std::max(host, limits.counted_host_bytes(plan.memory));
  const int ranks = allocation.most_ranks_on_a_node();
  return beyond(host * ranks, " of a node's host memory", limits.host * ranks);
}

}  // namespace

std::optional<Allocation> smallest_allocation(const Workload& work, const Allocation& allocation) {
  // One node may have more to give than it gave. Several are taken to be full.
  const bool is_one_node = allocation.nodes() == 1;
  const int per_node = std::max(allocation.most_ranks_on_a_node(), is_one_node ? kUsualRanksPerNode : 1);
  const int step = is_one_node ? 1 : per_node;
  WorkloadFacts facts(work);
  Allocation larger = allocation;
  for (int ranks = allocation.ranks(); (ranks = next_count(ranks, step, per_node)) <= kMostRanksTried;) {
    larger.node_of_rank = fill_nodes(ranks, per_node);
    if (fits_on(facts, larger)) return larger;
  }
  return std::nullopt;
}

std::string describe_misfit(const Workload& work, const Allocation& allocation, const LayoutChoice& choice) {
  const Candidate& leanest = choice.taken();
  const bool has_sizes = gives_sizes(work.run) && choice.overruled.empty();
  const std::string fault =
      str(has_sizes ? "the given layout does not fit on " : "no layout fits on ", allocation.describe(),
          ": at its leanest (", leanest.layout.describe(), ") it needs ", shortage(work, allocation, leanest), ". ");

  const Workload freed = without_layout_keys(work);
  if (const LayoutChoice other = choose_layout(freed, allocation); other.taken().fits) {
    return str(fault, "With the layout and memory keys left at auto, ", other.taken().layout.describe(), " would fit.");
  }
  const std::string advice = memory_advice(work, leanest.layout);
  if (const std::optional<Allocation> enough =
          smallest_allocation(has_sizes || !choice.overruled.empty() ? freed : work, allocation)) {
    return str(fault, "The smallest allocation that would do", has_sizes ? ", with the layout keys left at auto," : "",
               " is ", enough->describe(), ", with as much memory for each. ", advice);
  }
  return str(fault, "No allocation of up to ", with_commas(std::max(kMostRanksTried, allocation.ranks())),
             " such ranks would do. ", advice);
}

}  // namespace longhaul
