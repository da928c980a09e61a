#pragma once

#include <memory>
#include <optional>
#include <string>

#include "longhaul/train/hardware.hpp"
#include "longhaul/train/trainer.hpp"

#include "train/inputs.hpp"

namespace longhaul::train {

// A model that only scores, on a layout of its own.
struct Scorer {
  Scorer(Workload workload, Layout chosen, const Hardware& hardware, const cluster::Communicator& ranks);

  const Workload work;
  const Layout layout;
  Trainer trainer;
};

// From configs alone, for planning.
FrozenSpec reference_spec(const Workload& work);

// What DPO and KTO compare with: ref_model, or else the model that the run began with. A run that has all its scores
// needs it no more, so its files may be gone. `inputs` must outlive it.
class ReferenceModel {
 public:
  explicit ReferenceModel(const Inputs& inputs) : inputs_(inputs) {}

  // Refuses a ref_model that will not do. Like describe() it does not communicate, and a run without a reference may
  // call it.
  void check_new_run();

  // Adds it to the keys that define the run, which must have the model's by now. `resumed` may be null.
  void describe(const checkpoint::Checkpoint* resumed, checkpoint::Manifest& manifest);

  // Covers its config and all its weights. Empty until it has been loaded, unless the checkpoint knows it.
  const std::string& identity() const { return identity_; }

  // The rest are collective, and fail by cluster::Agreed.

  // Before the layout is chosen: a stream's workload gets it as its frozen model.
  void join(Workload& work, const cluster::Communicator& ranks) const;
  void load_joined(Trainer& trainer, const cluster::Communicator& ranks);

  // Loads it by itself. `work` and `layout` are those of the trained model.
  std::unique_ptr<Scorer> load_alone(const Workload& work, const Layout& layout, const Hardware& hardware,
                                     const cluster::Cluster& cluster);

 private:
  bool is_named() const { return !inputs_.work.run.ref_model.empty(); }
  const weights::InitialWeights& weights() const { return is_named() ? named_weights_ : inputs_.weights; }
  FrozenSpec spec() const;
  void open(const std::string& revision);
  void require_files(const cluster::Communicator& ranks) const;
  // Sets one of the two identities, which the manifest has as `stored_as`.
  void take_digest(const std::string& digest, std::string& identity, const char* stored_as,
                   const cluster::Communicator& ranks);

  const Inputs& inputs_;
  std::optional<ModelSpec> named_model_;
  weights::InitialWeights named_weights_;
  std::string revision_, lack_of_files_, identity_;
  std::string starting_identity_;  // the same of a stream's starting weights that train; the checkpoint has the others'
  checkpoint::Manifest* manifest_ = nullptr;
};

}  // namespace longhaul::train
