#include "longhaul/train/finished_model.hpp"

#include <utility>

#include "longhaul/checkpoint/adapter.hpp"
#include "longhaul/io/hub_cache.hpp"
#include "longhaul/text/chat_encoder.hpp"
#include "longhaul/weights/trained.hpp"

#include "train/continuity.hpp"
#include "train/inputs.hpp"

namespace longhaul::train {
namespace {

namespace fs = std::filesystem;

// An adapter has the model's other files only in part, if at all. What it has learned to end on joins the base's.
void take_habits_of_adapter(const fs::path& directory, checkpoint::ModelSource& source) {
  source.chat_template = text::read_chat_template(directory).value_or("");
  for (const int32_t id : stop_tokens_in(directory / "generation_config.json")) source.stop_tokens.push_back(id);
}

}  // namespace

std::unique_ptr<checkpoint::Checkpoint> as_checkpoint(const fs::path& directory, const std::optional<std::string>& base,
                                                      const std::optional<checkpoint::Manifest>& witness) {
  const bool is_adapter = !fs::exists(directory / "config.json");
  RunConfig config = default_config();
  config.model = is_adapter ? base.value_or("") : directory.string();
  if (is_adapter) config.adapters = {directory.string()};
  Inputs inputs(weights::as_it_was_trained(config), 1);
  if (is_adapter) {  // it goes on naming its base by id, and not by the snapshot's path
    const std::string id = checkpoint::Adapter(directory).config().base_model;
    if (!io::revision_of(id, inputs.directory).empty()) inputs.work.run.model = id;
  }

  checkpoint::Manifest manifest{.has_optimizer = false, .defining_keys = defining_keys(inputs.work.run)};
  manifest.defining_keys["model"] = inputs.weights.fingerprint;
  describe_tuning(inputs.work, manifest);
  inputs.describe_source(manifest);
  manifest.base.model = manifest.base.model.empty() ? inputs.work.run.model : manifest.base.model;
  if (is_adapter) take_habits_of_adapter(directory, manifest.source);
  if (is_adapter && witness && witness->base.tensors == manifest.base.tensors)
    manifest.base.digest = witness->base.digest;

  return std::make_unique<checkpoint::Checkpoint>(
      std::move(manifest), weights::read_by_name(inputs.weights.source, inputs.work.model, inputs.work.tuning()));
}

}  // namespace longhaul::train
