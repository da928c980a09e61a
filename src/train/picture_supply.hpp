#pragma once

#include <deque>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "longhaul/data/picture_loader.hpp"
#include "longhaul/train/trainer.hpp"

namespace longhaul::train {

// Gives a pass over some rows its pictures, decoded ahead, and keeps broken ones out of its result.
//
// A broken picture shows only on the ranks that decode it, and perhaps only in the middle of the pass, when its
// record's targets have long been counted. So the ranks tell each other before the pass and after it, and in the second
// case do it again. Either way the result is that of the rows with the record masked, whatever the layout and the
// timing. A pair whose reference is kUnscored is masked too, even if its pictures are sound by now.
class PictureSupply {
 public:
  // Lists the pictures that this rank will take for one micro-batch.
  using Wanted = std::function<std::vector<Picture>()>;
  using Plan = std::function<std::vector<Wanted>(const StepRows& rows)>;
  using Work = std::function<bool(const StepRows& rows)>;  // false if it was given up

  PictureSupply(const Workload& work, const data::ModelFacts& model, cluster::Communicator ranks);

  // Collective. Returns the longest time that a rank waited for pictures.
  // Trouble that is not a picture's own, such as a file system's, is thrown as cluster::Agreed.
  double run(const StepRows& rows, const Plan& plan, const Work& work);

 private:
  using Faults = std::map<uint64_t, std::string>;  // by data::identity_of

  void begin(const StepRows& rows, const Plan& plan);
  void read_ahead();
  Faults share(const Faults& own) const;
  void name(const Picture& picture, const std::string& fault);
  StepRows without(const StepRows& rows, const Faults& faults);

  data::PictureLoader loader_;
  cluster::Communicator ranks_;
  std::deque<Wanted> wanted_;  // not yet told to the loader; they refer to the rows of the present run()
  std::set<std::string> named_;
};

}  // namespace longhaul::train
