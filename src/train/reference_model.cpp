#include "train/reference_model.hpp"

#include <algorithm>
#include <utility>

#include "longhaul/arch/weight_formats.hpp"
#include "longhaul/base/log.hpp"
#include "longhaul/cluster/agree.hpp"
#include "longhaul/config/definition.hpp"
#include "longhaul/config/objective.hpp"
#include "longhaul/io/hub_cache.hpp"

#include "train/continuity.hpp"
#include "train/layout_notice.hpp"
#include "train/second_model.hpp"

namespace longhaul::train {
namespace {

// Among the keys that define a run. The first is a fingerprint that is quick to take.
constexpr const char *kReferenceKey = "ref_model", *kIdentityKey = "reference_identity";
constexpr const char* kStartingKey = "starting_identity";
constexpr const char* kRole = "reference";

// ref_model as its files have it, which may be an adapter's. Of the run's keys only the length's, the new tokens
// and those of quantization apply to it.
struct NamedModel {
  NamedModel(const RunConfig& trained, const std::string& revision) {
    run.model = trained.ref_model;
    run = weights::resolve_adapter_base(run);
    if (!trained.rope_scaling.empty()) run.rope_scaling = trained.rope_scaling;
    if (trained.max_model_len) run.max_model_len = trained.max_model_len;
    if (run.adapters.empty()) run.new_special_tokens = trained.new_special_tokens;  // it grows as the run's base did
    if (trained.quant_bits) run = quantized_like(trained, run);
    run.rope_is_inherited = true;  // the trained model's has been checked
    directory = io::find_model(run.model, revision);
    model = weights::load_model(directory, run);
  }

  RunConfig run = default_config();
  std::filesystem::path directory;
  ModelSpec model;
};

// New adapters change nothing, so only given ones are computed.
FrozenSpec starting_model(const Workload& work) {
  return {.role = kRole, .model = work.model, .has_adapter = !work.run.adapters.empty()};
}

std::string stored_value(const checkpoint::Checkpoint* resumed, const char* key) {
  if (resumed == nullptr) return "";
  const std::map<std::string, std::string>& keys = resumed->manifest().defining_keys;
  return keys.contains(key) ? keys.at(key) : "";
}

}  // namespace

Scorer::Scorer(Workload workload, Layout chosen, const Hardware& hardware, const cluster::Communicator& ranks)
    : work(std::move(workload)),
      layout(std::move(chosen)),
      trainer(work, layout, ranks, *hardware.device, *hardware.transport) {}

FrozenSpec reference_spec(const Workload& work) {
  if (work.run.ref_model.empty()) return starting_model(work);
  return {.role = kRole, .model = blaming(kReferenceKey, [&] { return NamedModel(work.run, "").model; })};
}

void ReferenceModel::open(const std::string& revision) {
  const Workload& work = inputs_.work;
  blaming(kReferenceKey, [&] {
    const NamedModel named(work.run, revision);
    const ModelInRole trained{.role = "model", .model = work.model, .directory = inputs_.directory};
    check_same_tokens({.role = kRole, .model = named.model, .directory = named.directory}, trained);
    named_weights_ = weights::open_merged_weights(named.directory, named.model, named.run, "float32");
    named_model_ = named.model;
    named_weights_.apply_to(*named_model_);
    drop_tower_unless_alike(*named_model_, named.directory, trained);
    revision_ = io::revision_of(named.run.model, named.directory);
  });
}

void ReferenceModel::check_new_run() {
  if (is_named()) open("");
}

void ReferenceModel::describe(const checkpoint::Checkpoint* resumed, checkpoint::Manifest& manifest) {
  const RunConfig& run = inputs_.work.run;
  if (!needs_reference(run)) return;
  manifest_ = &manifest;
  std::map<std::string, std::string>& keys = manifest.defining_keys;
  const std::string begun = stored_value(resumed, kReferenceKey);
  keys[kReferenceKey] = "none";
  if (!is_named()) {
    lack_of_files_ = inputs_.lack_of_weights;
  } else {
    const bool goes_on = !begun.empty() && begun != keys[kReferenceKey] && !may_change(run, kReferenceKey);
    if (goes_on) revision_ = stored_value(resumed, kReferenceRevisionKey);
    try {
      if (!named_model_) open(revision_);
    } catch (const InputError& error) {
      if (!goes_on) throw;
      lack_of_files_ = error.what();
    }
    keys[kReferenceKey] = named_model_ ? named_weights_.fingerprint : begun;
    if (!revision_.empty()) keys[kReferenceRevisionKey] = revision_;
  }
  const bool is_same =
      keys[kReferenceKey] == begun && (is_named() || keys.at("model") == stored_value(resumed, "model"));
  if (!is_same) return;
  const auto keep = [&](std::string& identity, const char* key) {
    identity = stored_value(resumed, key);
    if (!identity.empty()) keys[key] = identity;
  };
  keep(identity_, kIdentityKey);
  keep(starting_identity_, kStartingKey);
}

FrozenSpec ReferenceModel::spec() const {
  return is_named() ? FrozenSpec{.role = kRole, .model = *named_model_} : starting_model(inputs_.work);
}

void ReferenceModel::require_files(const cluster::Communicator& ranks) const {
  cluster::agree(ranks, "looking for the reference", [&] {
    if (lack_of_files_.empty()) return;
    refuse(lack_of_files_, ". It is the reference, and ",
           inputs_.work.run.streaming ? "a stream needs that to the end"
                                      : "the run has not kept its scores of all the rows that are to come",
           "; put it back");
  });
}

void ReferenceModel::take_digest(const std::string& digest, std::string& identity, const char* stored_as,
                                 const cluster::Communicator& ranks) {
  const std::string found = str(weights().fingerprint, ", all weights ", digest, weights().tower_fingerprint);
  const char* key = is_named() ? kReferenceKey : "model";
  cluster::agree(ranks, "comparing the reference's weights", [&] {
    if (identity.empty() || identity == found || may_change(inputs_.work.run, key)) return;
    refuse(key, ": its weights are not those of the reference that the run began with. Restore them, use another ",
           "output_dir, or if it is meant, set resume_allow_changes: [", key, "]");
  });
  identity = found;
  if (manifest_ != nullptr) manifest_->defining_keys[stored_as] = found;
}

void ReferenceModel::join(Workload& work, const cluster::Communicator& ranks) const {
  if (!needs_reference(work.run) || !work.run.streaming) return;
  require_files(ranks);
  work.frozen = spec();
}

void ReferenceModel::load_joined(Trainer& trainer, const cluster::Communicator& ranks) {
  const RunConfig& run = inputs_.work.run;
  if (!needs_reference(run) || !run.streaming) return;
  const std::string digest = trainer.load_frozen_model(weights().source);
  take_digest(digest, is_named() ? identity_ : starting_identity_, is_named() ? kIdentityKey : kStartingKey, ranks);
}

std::unique_ptr<Scorer> ReferenceModel::load_alone(const Workload& work, const Layout& layout, const Hardware& hardware,
                                                   const cluster::Cluster& cluster) {
  require_files(cluster.world());
  Workload both = work;
  both.frozen = spec();
  if (work.rows.most_patches + work.most_validation_patches > 0) require_towers(both);
  Workload own = both.of_frozen_model();
  // The trained model's layout rounds as training will, so that a run's first rewards are 0.
  Layout taken = work.frozen ? layout.of_frozen_model() : layout;
  if (!work.frozen && own.model.signature() != work.model.signature()) {
    log::info("the reference has another shape than the model, and scores on a layout of its own");
    own = without_layout_keys(std::move(own));
    own.rows.longest = std::max(own.rows.longest, own.longest_validation_row);
    const LayoutChoice choice = choose_layout(own, hardware.allocation);
    accept_layout(own, choice, hardware, cluster);
    taken = choice.taken().layout;
  }
  auto scorer = std::make_unique<Scorer>(std::move(own), std::move(taken), hardware, cluster.world());
  scorer->trainer.read_pictures_for(inputs_.facts());
  take_digest(scorer->trainer.load(weights().source, weights().source), identity_, kIdentityKey, cluster.world());
  return scorer;
}

}  // namespace longhaul::train
