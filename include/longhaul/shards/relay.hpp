#pragma once

#include <functional>
#include <utility>
#include <vector>

#include "longhaul/comm/group.hpp"

namespace longhaul::shards {

// Collectives of which each needs the result of the one before. Only the compute stream can order two groups' work, so
// each leg starts at a later call, once there has been some computing for the one before to hide behind.
class Relay {
 public:
  using Leg = std::function<comm::Pending()>;

  void add(Leg leg) { legs_.push_back(std::move(leg)); }
  bool has_legs_left() const { return !legs_.empty(); }

  // Waits for the leg under way and starts the next, if there is a next.
  void advance() {
    if (legs_.empty()) return;
    under_way_.wait();
    under_way_ = legs_.front()();
    legs_.erase(legs_.begin());
  }

  void finish() {
    while (has_legs_left()) advance();
    under_way_.wait();
  }

 private:
  std::vector<Leg> legs_;
  comm::Pending under_way_;
};

}  // namespace longhaul::shards
