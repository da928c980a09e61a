#include "longhaul/rundir/resume.hpp"

#include <algorithm>
#include <sstream>

#include "longhaul/base/log.hpp"
#include "longhaul/cluster/agree.hpp"
#include "longhaul/config/definition.hpp"

#include "checkpoint/folders.hpp"
#include "checkpoint/manifest.hpp"
#include "rundir/history.hpp"

namespace longhaul::rundir {
namespace {

namespace fs = std::filesystem;

// What all ranks found of one checkpoint.
struct Examined {
  std::unique_ptr<checkpoint::Checkpoint> checkpoint;  // null if it is damaged
  std::string damage;
};

using Serves = std::function<bool(const checkpoint::Manifest&)>;

bool has_optimizer(const checkpoint::Manifest& manifest) { return manifest.has_optimizer; }

// Rank 0 alone reads the manifest, and each file is looked at by one rank. The values of a checkpoint that would not
// serve are not read.
Examined examine(const fs::path& directory, std::optional<int64_t> named_step, const Serves& serves,
                 const cluster::Communicator& ranks) {
  const std::string operation = str("verifying ", directory.string());
  Examined examined;
  const auto finds_damage = [&](const std::function<void()>& look) {
    cluster::agree_patiently(ranks, operation, [&] {
      try {
        look();
      } catch (const checkpoint::Damaged& damage) {
        examined.damage = damage.what();
      }
    });
    for (const std::string& damage : ranks.all_gather(operation, examined.damage)) {
      if (damage.empty()) continue;
      examined = {nullptr, damage};
      return true;
    }
    return false;
  };

  std::string text;
  if (finds_damage([&] { text = ranks.is_root() ? checkpoint::read_manifest(directory) : ""; })) return examined;
  ranks.broadcast(operation, text);
  finds_damage([&] {
    examined.checkpoint = std::make_unique<checkpoint::Checkpoint>(directory, text);
    const checkpoint::Manifest& manifest = examined.checkpoint->manifest();
    if (named_step && manifest.progress.step != named_step) {
      checkpoint::report_damage(directory, str("it holds step ", manifest.progress.step));
    }
    if (serves(manifest)) {
      examined.checkpoint->verify(ranks.rank(), ranks.size());
    } else {
      examined.checkpoint->check_sizes(ranks.rank(), ranks.size());
    }
  });
  return examined;
}

template <class... Parts>
[[noreturn]] void refuse_together(const Parts&... parts) {
  throw cluster::Agreed(ExitCode::bad_input, str(parts...));
}

std::string how_to_use_weights(const fs::path& checkpoint) {
  return str("`longhaul export ", checkpoint.string(), " --to DIR` makes a model of it for a new run");
}

std::unique_ptr<checkpoint::Checkpoint> open_named(const fs::path& directory, const cluster::Communicator& ranks) {
  cluster::agree(ranks, "finding the checkpoint", [&] {
    if (fs::exists(directory / checkpoint::manifest_name)) return;
    refuse("resume_from_checkpoint: ", directory.string(), " has no ", checkpoint::manifest_name,
           "; give auto, never, or a checkpoint-N directory that longhaul wrote");
  });
  Examined examined = examine(directory, std::nullopt, has_optimizer, ranks);
  if (!examined.checkpoint) refuse_together("resume_from_checkpoint: ", examined.damage, "; name another");
  if (!examined.checkpoint->manifest().has_optimizer) {
    refuse_together("resume_from_checkpoint: ", directory.string(), " holds weights only (save_only_model); ",
                    how_to_use_weights(directory));
  }
  return std::move(examined.checkpoint);
}

[[noreturn]] void refuse_to_start_over(const RunConfig& config, const std::string& cause) {
  refuse_together("the run in ", config.output_dir, " cannot resume: ", cause, ". To start over, ",
                  config.resume_from_checkpoint == "never" ? "" : "set resume_from_checkpoint: never or ",
                  "use another output_dir");
}

}  // namespace

std::unique_ptr<checkpoint::Checkpoint> open_checkpoint(const fs::path& directory, const cluster::Communicator& ranks) {
  const std::string operation = str("opening ", directory.string());
  std::string text;
  cluster::agree(ranks, operation, [&] { text = ranks.is_root() ? checkpoint::read_manifest(directory) : ""; });
  ranks.broadcast(operation, text);
  std::unique_ptr<checkpoint::Checkpoint> checkpoint;
  cluster::agree(ranks, operation, [&] {
    checkpoint = std::make_unique<checkpoint::Checkpoint>(directory, text);
    checkpoint->check_sizes(ranks.rank(), ranks.size());
  });
  return checkpoint;
}

std::unique_ptr<checkpoint::Checkpoint> find_checkpoint(const RunConfig& config, const RunDirectory& run,
                                                        const cluster::Communicator& ranks, const Serves& ends_run) {
  const Serves serves = [&](const checkpoint::Manifest& manifest) {
    return manifest.has_optimizer || (ends_run && ends_run(manifest));
  };
  std::unique_ptr<checkpoint::Checkpoint> weights_only;
  for (const fs::path& directory : run.checkpoints()) {
    Examined examined = examine(directory, checkpoint::checkpoint_step(directory), serves, ranks);
    if (!examined.checkpoint) {
      log::warn(examined.damage, "; skipping it");
    } else if (serves(examined.checkpoint->manifest())) {
      if (weights_only) {
        log::warn("going back to ", directory.string(), ", since the later checkpoints hold weights only");
      }
      return std::move(examined.checkpoint);
    } else if (!weights_only) {
      weights_only = std::move(examined.checkpoint);
    }
  }

  if (weights_only && run.finished_step()) return weights_only;
  if (run.checkpoints().empty() && run.saved_step() > 0 && !run.finished_step()) {
    refuse_to_start_over(config, str("it had reached step ", run.saved_step(), ", but its checkpoints are gone. Were ",
                                     "they purged? Restore one from a copy, or name one with resume_from_checkpoint"));
  }
  if (const std::optional<fs::path> named = named_checkpoint(config)) return open_named(*named, ranks);
  if (run.checkpoints().empty()) return nullptr;
  const std::string cause = weights_only ? str("its sound checkpoints hold weights only (save_only_model); ",
                                               how_to_use_weights(weights_only->directory()))
                                         : "all its checkpoints are damaged; restore one from a copy";
  refuse_to_start_over(config, cause);
}

std::unique_ptr<checkpoint::Checkpoint> find_best_checkpoint(const RunConfig& config, const RunDirectory& run,
                                                             const checkpoint::Best& best,
                                                             const cluster::Communicator& ranks) {
  constexpr std::string_view operation = "finding the best checkpoint";
  std::string listing;  // rank 0's, since other hosts may not see the newest entries yet
  cluster::agree(ranks, operation, [&] {
    if (!ranks.is_root()) return;
    std::vector<fs::path> places = checkpoint::list_checkpoints(run.path());
    places.insert(places.end(), run.checkpoints().begin(), run.checkpoints().end());
    if (const std::optional<fs::path> named = named_checkpoint(config)) {
      places.push_back(fs::weakly_canonical(*named / "..") / checkpoint::checkpoint_name(best.step));
    }
    std::ranges::stable_sort(places, std::greater(), checkpoint::checkpoint_step);
    for (const fs::path& place : places) {
      if (checkpoint::checkpoint_step(place) <= best.step && fs::exists(place)) listing += place.string() + '\0';
    }
  });
  ranks.broadcast(operation, listing);

  const Serves was_best = [&](const checkpoint::Manifest& manifest) {
    const checkpoint::Best& then = manifest.progress.best;
    return then.step == manifest.progress.step && then.measure == best.measure &&
           (then.step < best.step || then.value == best.value);
  };
  std::istringstream places(listing);
  for (std::string place; std::getline(places, place, '\0');) {
    Examined examined = examine(place, checkpoint::checkpoint_step(place), was_best, ranks);
    if (!examined.checkpoint) log::warn(examined.damage, "; skipping it");
    if (examined.checkpoint && was_best(examined.checkpoint->manifest())) return std::move(examined.checkpoint);
  }
  return nullptr;
}

void check_same_run(const checkpoint::Manifest& stored, const std::map<std::string, std::string>& defining_keys,
                    const std::string& data_fingerprint, const std::vector<std::string>& allowed) {
  std::map<std::string, std::string> changes = changed_keys(with_implied_keys(stored.defining_keys), defining_keys);
  // The first release accepted these and ignored them, and its runs have no pictures or experts for them to act on.
  for (const char* key :
       {"max_pixels", "freeze_vit", "freeze_aligner", "vit_lr", "aligner_lr", "router_aux_loss_coef"}) {
    if (!stored.defining_keys.contains(key)) changes.erase(key);
  }
  if (stored.data_fingerprint != data_fingerprint) {
    changes.emplace("dataset",
                    str("the training data differs (fingerprint ", stored.data_fingerprint, ", now ", data_fingerprint,
                        "), as it does where a file changes or an upgrade corrects its encoding"));
  }
  std::vector<std::string> keys, differences;
  for (const auto& [key, change] : changes) {
    keys.push_back(key);
    if (std::ranges::count(allowed, key) == 0) differences.push_back(str("\n  ", key, ": ", change));
  }
  if (!differences.empty()) {
    refuse("this launch differs from the run that it would resume at step ", stored.progress.step, ":",
           join(differences, ""), "\nUndo the change, use another output_dir, or if it is meant, set ",
           "resume_allow_changes: [", join(keys), "]");
  }
  for (const auto& [key, change] : changes) log::info("resuming with a change in ", key, ": ", change);
}

}  // namespace longhaul::rundir
