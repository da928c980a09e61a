#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "longhaul/cluster/communicator.hpp"
#include "longhaul/config/run_config.hpp"
#include "longhaul/rundir/trained.hpp"
#include "longhaul/weights/source.hpp"

namespace longhaul::app {

// The base that the weights were trained on, in the revision of that time; or `given`. Nothing if it is not here.
std::optional<std::string> find_base(const rundir::Trained& trained, const std::optional<std::string>& given);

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
  // Only its user may read it, and it goes with the object.
  struct Scratch {
    Scratch();
    Scratch(const Scratch&) = delete;
    Scratch& operator=(const Scratch&) = delete;
    ~Scratch();

    std::filesystem::path path;
  };

  void take(const rundir::Trained& trained, const std::optional<std::string>& base, int rank, int ranks);

  RunConfig config_;
  std::string taken_;  // the name of the checkpoint or final/
  std::optional<Scratch> scratch_;
  std::optional<weights::Source> weights_;
};

}  // namespace longhaul::app
