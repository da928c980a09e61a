#include "train/inputs.hpp"

#include <algorithm>
#include <optional>

#include "longhaul/arch/weight_formats.hpp"
#include "longhaul/base/log.hpp"
#include "longhaul/checkpoint/untrained.hpp"
#include "longhaul/io/hub_cache.hpp"
#include "longhaul/plan/batch.hpp"
#include "longhaul/plan/mesh.hpp"
#include "longhaul/weights/trained.hpp"

#include "base/json.hpp"
#include "config/ms_swift.hpp"

namespace longhaul::train {
namespace {

namespace fs = std::filesystem;

// Checkpoints of the first release have no config.json, and so can stand in for the weights only.
bool is_purged_but_copied(const std::string& model, const rundir::BegunModel& begun) {
  if (begun.copy.empty() || !fs::exists(begun.copy / "config.json")) return false;
  const std::optional<fs::path> found = io::look_for_model(model, begun.revision);
  if (!found || !rundir::has_files_of(*found, begun.copy)) return true;
  return !begun.revision.empty() && io::revision_of(model, *found) != begun.revision;
}

}  // namespace

fs::path model_directory(const std::string& model, const rundir::BegunModel& begun) {
  return is_purged_but_copied(model, begun) ? begun.copy : io::find_model(model, begun.revision);
}

std::vector<int32_t> stop_tokens_in(const fs::path& file) {
  const Json json = read_json_if_present(file), text = json.value("text_config", Json());
  Json listed = json.value("eos_token_id", Json());
  if (listed.is_null() && text.is_object()) listed = text.value("eos_token_id", Json());  // of a model with a tower
  std::vector<int32_t> tokens;
  for (const Json& id : listed) {  // none, one, or a list
    if (id.is_number_integer()) tokens.push_back(id.get<int32_t>());
  }
  return tokens;
}

Inputs::Inputs(const RunConfig& config, int ranks, const rundir::BegunModel& begun,
               const std::optional<weights::Source>& trained)
    : work{weights::resolve_adapter_base(config)} {
  RunConfig& run = work.run;
  directory = model_directory(run.model, begun);
  const bool is_purged = directory == begun.copy;
  revision = is_purged ? begun.revision : io::revision_of(run.model, directory);
  work.model = weights::load_model(directory, run);
  teacher = Teacher::find(run, begun);
  if (teacher) {
    teacher->open_weights();
    teacher->match(work.model, directory);
    work.frozen = teacher->beside(work.model);
  }
  if (!run.has_begun) plan_mesh(run, work.model, ranks, work.frozen);  // for its check of the given sizes
  work.global_batch = global_batch_of(run, ranks);
  run.max_length = longest_sample(run, work.model, teacher);
  if (is_purged) {
    lack_of_weights = str("model: ", run.model, " is no longer there as the run began with it");
    return;
  }
  if (trained) {
    weights = weights::weights_of(*trained, work.model);
    weights.apply_to(work.model);
    return;
  }
  try {
    weights = weights::open_initial_weights(directory, work.model, run);
    weights.apply_to(work.model);
  } catch (const InputError& error) {
    if (begun.copy.empty() || run.tuner_type != "full") throw;
    lack_of_weights = error.what();
  }
}

void Inputs::rely_on(const checkpoint::Checkpoint* checkpoint) {
  if (checkpoint == nullptr) refuse(lack_of_weights);
  const checkpoint::Manifest& stored = checkpoint->manifest();
  if (checkpoint::has_untrained(stored)) {
    const std::optional<checkpoint::Untrained> kept =
        checkpoint::open_kept_untrained(stored, checkpoint->directory().parent_path());
    if (!kept) refuse(lack_of_weights);
    weights.source.read = [read = kept->frozen](const Part& part, checkpoint::Slot, const Box& box, float* out) {
      read(part.tensor.name, box, out);
    };
  }
  work.model.formats.clear();
  log::info("note: the base model is not whole, but the run has kept all that it needs");
  if (fs::exists(stored.source.directory / "config.json")) directory = stored.source.directory;
  // The config is still compared; what the fingerprint says of the weights is taken on trust.
  const std::string& begun = stored.defining_keys.at("model");
  weights.fingerprint = work.model.signature() + begun.substr(std::min(begun.find(", weights "), begun.size()));
}

void Inputs::describe_source(checkpoint::Manifest& manifest) const {
  manifest.source.directory = directory;
  manifest.source.config = work.model.json;
  if (lack_of_weights.empty()) {  // else the checkpoint's facts stay
    manifest.source.dtype = weights.dtype;
    manifest.source.spellings = weights.spellings;
    manifest.source.float32_tensors = weights.float32_tensors;
    manifest.source.arrangements = weights.arrangements;
    manifest.base.copied = weights.copied;
  }
}

void Inputs::check_new_run(int ranks) const {
  plan_mesh(work.run, work.model, ranks, work.frozen);
  check_quantized_training(work.run);
  ms_swift::check_tuner_is_meant(work.run);
  load_model_spec(directory, work.run);  // for its check of rope_scaling
}

}  // namespace longhaul::train
