#pragma once

#include <optional>
#include <string>

#include "longhaul/cluster/communicator.hpp"
#include "longhaul/config/run_config.hpp"
#include "longhaul/rundir/trained.hpp"
#include "longhaul/weights/source.hpp"

#include "app/scratch_folder.hpp"

namespace longhaul::app {

// The base that the weights were trained on, in the revision of that time; or `given`. Nothing if it is not here.
std::optional<std::string> find_base(const rundir::Trained& trained, const std::optional<std::string>& given);

// Makes `--dataset` the validation data, unless another flag says what that is.
void validate_on_dataset(CommandLine& line);

// The model that the arguments of `eval` or `generate` name. A run directory, a checkpoint or a final/ may stand in
// place of the config, and then brings its run's keys, or be given as `model` or `adapters`. One process's work.
class NamedModel {
 public:
  enum class Purpose { evaluating, generating };

  // The ranks each verify a share of a checkpoint.
  NamedModel(CommandLine line, Purpose purpose, int rank = 0, int ranks = 1);

  // Collective. A live run may have saved again while the ranks looked. Throws cluster::Agreed.
  void check_ranks_agree(const cluster::Communicator& ranks) const;

  const RunConfig& config() const { return config_; }

  // Of a checkpoint without adapters, which are read where they are. The config's model then has no weights.
  const std::optional<weights::Source>& weights() const { return weights_; }

 private:
  // Returns whether the weights need a base model.
  bool take(const rundir::Trained& trained, const std::optional<std::string>& base, int rank, int ranks);

  RunConfig config_;
  std::string taken_;  // the name of the checkpoint or final/
  std::optional<ScratchFolder> scratch_;
  std::optional<weights::Source> weights_;
};

}  // namespace longhaul::app
