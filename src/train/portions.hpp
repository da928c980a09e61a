#pragma once

#include <utility>

#include "longhaul/train/trainer.hpp"

namespace longhaul::train {

// For passes that follow one another, of `total` cost together: each reports its progress as a part of the whole.
class Portions {
 public:
  Portions(const Interruption& whole, double total) : whole_(whole), total_(total) {}

  Interruption next(double cost) {
    const double before = std::exchange(done_, done_ + cost);
    return {.interval = whole_.interval,
            .wanted = [this, before, cost](double done) { return whole_.wanted((before + done * cost) / total_); }};
  }

 private:
  const Interruption& whole_;
  double total_, done_ = 0;
};

}  // namespace longhaul::train
