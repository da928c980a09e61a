#pragma once

#include "longhaul/cluster/communicator.hpp"

namespace longhaul::cluster {

// A rank's vote as one number, such that the maximum has the highest urgency and the lowest rank that gave it.
struct Ballot {
  int urgency = 0, rank = 0;

  double number() const { return urgency * 0x1p32 + (0x1p31 - rank); }
  static Ballot from(double number) {
    const int urgency = static_cast<int>(number / 0x1p32);
    return {urgency, static_cast<int>(Ballot{urgency, 0}.number() - number)};
  }
};

// This rank's wish to stop, of urgency 0 if it has none: its signals, and the rules of the living StopVote.
Ballot stop_ballot(const Communicator& ranks, double next_work_s, double save_s);
std::string stop_reason(Ballot ballot);

}  // namespace longhaul::cluster
