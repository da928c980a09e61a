#pragma once

#include <functional>
#include <vector>

#include "longhaul/nn/context.hpp"
#include "longhaul/nn/experts_core.hpp"

namespace longhaul::nn {

// One layer's rows, sorted by expert, on their way to the experts and back; see plan/expert_tiles.hpp. Padding has no
// rows, nor have tokens whose output the context does not want.
class Dispatch {
 public:
  // Some outgoing rows, each [R] int64.
  struct Origin {
    Tensor choices;  // each one's place among the T*K choices
    Tensor tokens;
  };

  // What is done with a tile's rows.
  struct Steps {
    std::function<std::vector<Tensor>(const Origin&)> take;
    std::function<std::vector<Tensor>(const ExpertTile&, const std::vector<Tensor>&)> compute;  // tile after tile
    std::function<void(const Origin&, const std::vector<Tensor>&)> put;
    std::function<void()> meanwhile;  // other work, for while the first tile travels
  };

  // `choices` is [T,K]. Where `counts` is empty, the ranks exchange theirs into it, and the host waits. Given again,
  // they spare that wait.
  Dispatch(const Context& context, const Tensor& choices, int64_t experts, const Share& held,
           std::vector<int64_t>& counts);

  const std::vector<ExpertTile>& tiles() const { return tiles_; }

  // While a tile is computed, the next one comes and the one before goes back.
  void run(const Steps& steps) const;

 private:
  Origin origin_of(const ExpertTile& tile) const;

  const ExpertsCore& core_;
  int64_t chosen_;
  Tensor order_;  // [T*K] int64: the places of the choices, by expert and then by token
  std::vector<ExpertTile> tiles_;
};

}  // namespace longhaul::nn
