#include "longhaul/train/gpu_choice.hpp"

#include <algorithm>
#include <array>
#include <iterator>
#include <map>
#include <set>
#include <sstream>

#include "longhaul/cluster/agree.hpp"

namespace longhaul::train {
namespace {

// A bipartite matching by augmenting paths, in which a GPU has `room` for several ranks.
class Matching {
 public:
  explicit Matching(const std::vector<std::vector<std::string>>& visible)
      : visible_(visible), places_(visible.size()) {}

  std::vector<int> complete() {
    for (size_t rank = 0; rank < visible_.size(); ++rank) {
      for (room_ = 1; !visible_[rank].empty(); ++room_) {
        tried_.clear();
        if (seat(rank)) break;
      }
    }
    return places_;
  }

 private:
  // On a GPU with room, or else in the seat of a rank that can move.
  bool seat(size_t rank) {
    const std::vector<std::string>& gpus = visible_[rank];
    const auto free = std::ranges::find_if(gpus, [&](const std::string& gpu) { return ranks_[gpu].size() < room_; });
    if (free != gpus.end()) {
      ranks_[*free].push_back(rank);
      places_[rank] = static_cast<int>(free - gpus.begin());
      return true;
    }
    for (size_t place = 0; place < gpus.size(); ++place) {
      if (!tried_.insert(gpus[place]).second) continue;
      for (size_t& holder : ranks_[gpus[place]]) {
        if (!seat(holder)) continue;
        holder = rank;
        places_[rank] = static_cast<int>(place);
        return true;
      }
    }
    return false;
  }

  const std::vector<std::vector<std::string>>& visible_;
  std::vector<int> places_;
  std::map<std::string, std::vector<size_t>> ranks_;  // by GPU
  std::set<std::string> tried_;
  size_t room_ = 1;
};

std::vector<std::vector<std::string>> gather_lists(const std::vector<std::string>& own,
                                                   const cluster::Communicator& node) {
  std::vector<std::vector<std::string>> lists;
  for (const std::string& text : node.all_gather("listing the node's GPUs", join(own, " "))) {
    std::istringstream words(text);
    lists.emplace_back(std::istream_iterator<std::string>(words), std::istream_iterator<std::string>());
  }
  return lists;
}

}  // namespace

std::vector<int> assign_gpus(const std::vector<std::vector<std::string>>& visible) {
  return Matching(visible).complete();
}

GpuChoice choose_gpu(const kernels::GpuSurvey& survey, bool may_share, const cluster::Communicator& world,
                     const cluster::Communicator& node) {
  std::array any_gpus{survey.uuids.empty() ? 0.0 : 1.0};
  world.max("looking for GPUs", any_gpus);
  if (any_gpus[0] == 0) return {};

  const std::vector<std::vector<std::string>> visible = gather_lists(survey.uuids, node);
  std::set<std::string> on_node;
  for (const std::vector<std::string>& gpus : visible) on_node.insert(gpus.begin(), gpus.end());
  std::array lost{static_cast<double>(survey.allocated - std::ssize(survey.uuids))};
  node.max("looking for GPUs", lost);

  GpuChoice choice;
  cluster::agree(world, "choosing a GPU", [&] {
    if (survey.is_fault || on_node.empty()) fail("other ranks have a GPU, but here ", survey.obstacle);
    if (lost[0] > 0 && std::ssize(on_node) < node.size() && !may_share) {
      fail("CUDA finds fewer GPUs than Slurm gave: ", on_node.size(), " for ", counted(node.size(), "rank"));
    }
    if (survey.uuids.empty()) {
      refuse("a rank has no GPU, while others on its node do: ", survey.obstacle,
             ". Let every rank see all of the node's GPUs");
    }
    const std::vector<int> places = assign_gpus(visible);
    choice = {.gpu = places[node.rank()], .sharers = 0};
    for (size_t rank = 0; rank < visible.size(); ++rank) {
      if (!visible[rank].empty() && visible[rank][places[rank]] == survey.uuids[choice.gpu]) ++choice.sharers;
    }
    if (choice.sharers == 1 || may_share) return;
    refuse(counted(node.size(), "rank"), " on one node see ", counted(std::ssize(on_node), "GPU"),
           ", and cannot have one each. ",
           std::ssize(on_node) < node.size()
               ? "Start one rank for each GPU"
               : "Let every rank see all of them (srun --gpu-bind=none, and one CUDA_VISIBLE_DEVICES for all)",
           ", or set share_gpus: true to try a layout slowly");
  });
  return choice;
}

}  // namespace longhaul::train
