// The weights of runs that have adapters or frozen tensors.
#include <algorithm>
#include <map>
#include <memory>

#include "longhaul/arch/stage_params.hpp"
#include "longhaul/base/error.hpp"
#include "longhaul/base/hash.hpp"
#include "longhaul/base/log.hpp"
#include "longhaul/checkpoint/recorded_keys.hpp"
#include "longhaul/config/definition.hpp"
#include "longhaul/config/objective.hpp"
#include "longhaul/io/hub_cache.hpp"
#include "longhaul/io/safetensors_writer.hpp"
#include "longhaul/text/chat_encoder.hpp"
#include "longhaul/weights/initial.hpp"
#include "longhaul/weights/trained.hpp"

#include "weights/adapter_tables.hpp"

namespace longhaul::weights {
namespace {

namespace fs = std::filesystem;

std::map<std::string, std::vector<int64_t>> shapes_by_name(const std::vector<TensorInfo>& tensors) {
  std::map<std::string, std::vector<int64_t>> shapes;
  for (const auto& [name, shape] : tensors) shapes[name] = shape;
  return shapes;
}

void check_names(const checkpoint::Adapter& adapter, const std::string& where, const ModelSpec& model) {
  const StoredForm& form = model.stored;
  for (const TensorInfo& tensor : adapter.tensors()) {
    if (model.tower && (model.tower->encoder.has(tensor.name) || model.tower->aligner.has(tensor.name))) continue;
    if (form.is_copied(form.loaded_name(tensor.name))) {
      refuse("adapters: ", where, " has ", tensor.name, ", but text never passes through that module; remove its ",
             "tensors from ", checkpoint::kAdapterWeightsName, ", or merge the adapter with PEFT");
    }
    if (const StoredForm::Spelling* spelling = form.spelling_of(tensor.name)) {
      refuse("adapters: ", where, " has ", tensor.name,
             ", a name from an earlier transformers or another class of this model; replace '", spelling->stored,
             "' with '", spelling->loaded, "' in its tensors' names and in ", checkpoint::kAdapterConfigName);
    }
  }
}

// The parts in which the adapter has tensors are not frozen. Unless a key says otherwise, the others are.
void take_frozen_parts(const checkpoint::Adapter& adapter, const std::string& where, const TowerSpec& tower,
                       RunConfig& run) {
  const auto take = [&](const char* key, bool& is_frozen, const auto& is_its) {
    const bool has_some = std::ranges::any_of(adapter.tensors(), is_its, &TensorInfo::name);
    const bool is_given = run.given.contains(key) && run.tuner_type == "lora";
    if (is_given && is_frozen && has_some) {
      refuse(key, " is true, but the adapter in ", where, " has tensors in that part; leave the key out");
    }
    if (!is_given) is_frozen = !has_some;
  };
  take("freeze_vit", run.freeze_vit, [&](const std::string& name) { return tower.encoder.has(name); });
  take("freeze_aligner", run.freeze_aligner, [&](const std::string& name) { return tower.aligner.has(name); });
  take("freeze_llm", run.freeze_llm,
       [&](const std::string& name) { return !tower.encoder.has(name) && !tower.aligner.has(name); });
}

// As where new_special_tokens adds to those that an adapter has trained.
bool gains_token_rows(const TensorInfo& stored, const std::vector<int64_t>& wanted) {
  return stored.name.ends_with(kTokenRows) && stored.shape.size() == 2 && stored.shape[0] < wanted[0] &&
         stored.shape[1] == wanted[1];
}

// Tokens are numbered in their order, so the adapter's must come first.
void check_keeps_new_tokens(const RunConfig& run, const std::string& where) {
  if (!run.given.contains("new_special_tokens")) return;
  const std::vector<std::string> trained = checkpoint::recorded_new_tokens(where);
  if (std::ranges::mismatch(trained, run.new_special_tokens).in1 == trained.end()) return;
  refuse("new_special_tokens must begin with those of the adapter in ", where, ", which ",
         checkpoint::kRecordedKeysName, " there lists; leave the key out to keep just those");
}

// The run may save modules that the adapter does not have; those start from the model's weights.
void check_adapter(const checkpoint::Adapter& adapter, const std::string& where, const Tuning& tuning,
                   const std::vector<TensorInfo>& wanted, const AdapterTables* tables) {
  const auto shapes = shapes_by_name(wanted);
  for (const TensorInfo& tensor : adapter.tensors()) {
    if (tables != nullptr && tables->accounts_for(tensor.name, tuning)) continue;
    const auto found = shapes.find(tensor.name);
    if (found == shapes.end() || !tuning.trains(tensor.name)) {
      refuse("adapters: ", where, " has ", tensor.name,
             ", for which this model, target_modules, target_parameters and modules_to_save have no place. Check the "
             "model, and leave "
             "those keys out");
    }
    if (found->second != tensor.shape && !gains_token_rows(tensor, found->second)) {
      refuse("adapters: in ", where, ", ", tensor.name, " has shape [", join(tensor.shape),
             "], but this model calls for [", join(found->second), "]; is it the adapter's base?");
    }
  }
  for (const TensorInfo& tensor : wanted) {
    if (!is_lora_tensor(tensor.name) || adapter.has(tensor.name)) continue;
    refuse("adapters: ", where, " lacks ", tensor.name, "; check the model, and leave target_modules out");
  }
}

std::string fingerprint_of(const checkpoint::Adapter& adapter) {
  Hasher hasher;
  for (const TensorInfo& tensor : adapter.tensors()) {
    std::vector<float> row(tensor.whole().columns);
    adapter.read(tensor.name, {0, 1, 0, tensor.whole().columns}, row.data());
    hasher.bytes(row.data(), row.size() * sizeof(float));
  }
  return hasher.hex().substr(0, 8);
}

// Naming the model's own template would turn off the one that it may have for tools.
void take_adapter_template(RunConfig& run) {
  const fs::path trained = fs::path(run.adapters.front()) / "chat_template.jinja";
  if (!run.use_chat_template || !run.chat_template.empty() || !fs::exists(trained)) return;
  if (text::read_chat_template(trained.parent_path()) == text::read_chat_template(io::find_model(run.model))) return;
  run.chat_template = trained;
}

// Null for the usual adapter, which has no tensor for the embedding or the head.
std::shared_ptr<const AdapterTables> open_tables(const std::shared_ptr<const checkpoint::Adapter>& adapter,
                                                 const ModelSpec& model, const RunConfig& run) {
  const auto is_a_tables = [&](const TensorInfo& tensor) { return belongs_to_a_table(tensor.name, model); };
  if (std::ranges::none_of(adapter->tensors(), is_a_tables)) return nullptr;
  return std::make_shared<AdapterTables>(adapter, run.adapters.front(), io::find_model(run.model), run);
}

// longhaul gives these two no LoRA matrices, so what the adapter did to them becomes part of their weights.
void save_changed_tables(const std::shared_ptr<const checkpoint::Adapter>& adapter, const ModelSpec& model,
                         RunConfig& run) {
  const std::shared_ptr<const AdapterTables> tables = open_tables(adapter, model, run);
  if (!tables) return;
  std::erase_if(run.target_modules, [&](const std::string& entry) { return tables->has_product(entry); });
  for (const std::string& module : tables->modules_to_save(tuning_of(run, model))) {
    log::info("note: the adapter changes ", module, ", which therefore joins modules_to_save");
    run.modules_to_save.push_back(module);
  }
}

// Those that a starting adapter lacks start as the model's.
void read_token_rows(const Source& base, const checkpoint::Adapter* adapter, const Tuning& tuning, const Part& part,
                     const Box& box, float* out) {
  const TensorInfo table{module_of(part.tensor.name) + ".weight", part.tensor.shape};
  const std::vector<int64_t> tokens = tuning.tokens_of(table.name);
  const bool has_some = adapter != nullptr && adapter->has(part.tensor.name);
  const std::vector<int64_t> trained =
      has_some ? adapter->config().tuning.trained_tokens.at(module_of(table.name)) : std::vector<int64_t>();
  for (int64_t row = 0; row < box.rows; ++row, out += box.columns) {
    const int64_t token = tokens.at(box.row + row);
    if (const auto own = std::ranges::lower_bound(trained, token); own != trained.end() && *own == token) {
      adapter->read(part.tensor.name, {own - trained.begin(), 1, box.column, box.columns}, out);
    } else {
      base.read({.tensor = table}, checkpoint::Slot::weight, {token, 1, box.column, box.columns}, out);
    }
  }
}

}  // namespace

InitialWeights open_initial_weights(const fs::path& directory, const ModelSpec& model, const RunConfig& run) {
  const Tuning tuning = tuning_of(run, model);
  const std::vector<TensorInfo> tensors = model_tensors(model, tuning);
  check_tuning(tuning, model);
  InitialWeights weights = open_base_weights(directory, model, run);
  if (tuning.rank == 0) return weights;
  std::erase_if(weights.formats, [&](const auto& entry) { return tuning.trains(entry.first); });

  std::shared_ptr<const checkpoint::Adapter> adapter;
  std::shared_ptr<const AdapterTables> tables;
  if (!run.adapters.empty()) {
    const auto opened = std::make_shared<checkpoint::Adapter>(run.adapters.front());
    opened->fit_to(model);
    adapter = opened;
    tables = open_tables(adapter, model, run);
    check_adapter(*adapter, run.adapters.front(), tuning, tensors, tables.get());
    weights.fingerprint += ", adapter " + fingerprint_of(*adapter);
  }
  weights.source.read = [adapter, tables, tuning, base = weights.source, fresh = random_source(run.seed, 0)](
                            const Part& part, checkpoint::Slot slot, const Box& box, float* out) {
    const std::string& name = part.tensor.name;
    if (!tuning.trains(name)) return base.read(part, slot, box, out);
    if (tables && tables->is_table(name)) return tables->read(name, box, out);
    if (name.ends_with(kTokenRows)) return read_token_rows(base, adapter.get(), tuning, part, box, out);
    if (adapter && adapter->has(name)) return adapter->read(name, box, out);
    (is_lora_tensor(name) ? fresh : base).read(part, slot, box, out);
  };
  return weights;
}

InitialWeights open_merged_weights(const fs::path& directory, const ModelSpec& model, const RunConfig& run,
                                   const std::string& dtype) {
  InitialWeights weights = open_initial_weights(directory, model, run);
  if (run.adapters.empty()) return weights;
  const Tuning tuning = tuning_of(run, model);
  const checkpoint::ReadTensor read = read_by_name(weights.source, model, tuning);
  const checkpoint::AdapterMerge merge(tuning, model_tensors(model, tuning), read);
  std::erase_if(weights.formats, [&](const auto& entry) { return merge.changes(entry.first); });
  weights.source.read = [=, unmerged = weights.source, seed = weights.fingerprint](
                            const Part& part, checkpoint::Slot slot, const Box& box, float* out) {
    unmerged.read(part, slot, box, out);
    merge.apply(part.tensor.name, box, out);
    if (!part.keeps_float32 && (merge.changes(part.tensor.name) || tuning.trains(part.tensor.name))) {
      io::round_at_random(dtype, seed, part.tensor, box, out);
    }
  };
  return weights;
}

RunConfig resolve_adapter_base(RunConfig run) {
  for (std::string& adapter : run.adapters) adapter = io::locate_adapter(adapter);
  const fs::path named = io::locate_adapter(run.model);
  if (!run.model.empty() && fs::exists(named / checkpoint::kAdapterConfigName) && !fs::exists(named / "config.json")) {
    run.adapters = {named};
    run.model.clear();
  }
  if (run.adapters.empty()) return run;
  const std::string where = run.adapters.front();
  const auto adapter = std::make_shared<checkpoint::Adapter>(where);
  const Tuning& tuning = adapter->config().tuning;
  const std::string& base_model = adapter->config().base_model;
  if (run.model.empty()) {
    if (!io::look_for_model(base_model)) {
      refuse("the adapter in ", where, " was trained on '", base_model, "', which is not here; give --adapters ", where,
             " --model BASE");
    }
    run.model = base_model;
  }
  const auto take = [&](const char* key, auto& value, const auto& stored) {
    if (run.given.contains(key) && run.tuner_type == "lora" && value != stored) {
      refuse(key, " is ", std::boolalpha, value, ", but the adapter in ", where, " has ", stored,
             "; leave the key out");
    }
    value = stored;
  };
  take("lora_rank", run.lora_rank, tuning.rank);
  take("lora_alpha", run.lora_alpha, tuning.alpha);
  take("use_rslora", run.use_rslora, tuning.rslora);
  const ModelSpec model = load_model_spec(io::find_model(run.model), default_config());
  adapter->fit_to(model);
  const auto is_free = [&](const char* key) { return run.tuner_type != "lora" || !run.given.contains(key); };
  if (is_free("lora_dropout") && is_supervised(run)) run.lora_dropout = tuning.dropout;
  if (is_free("target_modules")) run.target_modules = tuning.target_modules;
  if (is_free("target_parameters")) run.target_parameters = tuning.target_parameters;
  if (is_free("modules_to_save")) run.modules_to_save = tuning.modules_to_save;
  if (model.tower) take_frozen_parts(*adapter, where, *model.tower, run);
  run.tuner_type = "lora";
  run.trained_tokens = tuning.trained_tokens;
  check_names(*adapter, where, model);
  run = checkpoint::with_recorded_keys(run, where);
  check_keeps_new_tokens(run, where);
  save_changed_tables(adapter, model, run);
  take_adapter_template(run);
  return run;
}

RunConfig as_it_was_trained(const RunConfig& run) {
  const std::optional<fs::path> directory = run.adapters.empty() ? io::look_for_model(run.model) : std::nullopt;
  return directory ? checkpoint::with_recorded_keys(run, *directory) : run;
}

void hold_stored_tower(const checkpoint::Manifest& manifest, ModelSpec& model) {
  if (!model.tower) return;
  for (TowerSpec::Side* side : {&model.tower->encoder, &model.tower->aligner}) {
    for (const TensorInfo& tensor : manifest.base.tensors) side->is_held = side->is_held || side->has(tensor.name);
  }
}

checkpoint::Untrained open_untrained(const checkpoint::Manifest& manifest, const fs::path& run_directory,
                                     const std::optional<std::string>& model) {
  if (std::optional<checkpoint::Untrained> kept = checkpoint::open_kept_untrained(manifest, run_directory))
    return *kept;
  if (!model && !io::look_for_model(manifest.base.model)) {
    refuse("the checkpoint leaves out the frozen weights of ", manifest.base.model,
           ", which is not here; give a copy with --model");
  }
  RunConfig run = default_config();
  if (manifest.defining_keys.at("model_init") == "\"random\"") run.model_init = "random";
  run.seed = std::stoll(manifest.defining_keys.at("seed"));
  run = with_stored_values(run, manifest.defining_keys, kQuantizationKeys);
  const fs::path directory = io::find_model(model.value_or(manifest.base.model));
  run.new_special_tokens = checkpoint::new_tokens_of(manifest.defining_keys);
  ModelSpec config = load_model(directory, run);
  hold_stored_tower(manifest, config);
  const Source source = open_base_weights(directory, config, run).source;

  config.tied_embeddings = false;  // the run may have untied them
  const auto present = shapes_by_name(model_tensors(config));
  for (const TensorInfo& tensor : manifest.base.tensors) {
    if (const auto found = present.find(tensor.name); found != present.end() && found->second == tensor.shape) continue;
    refuse("model: ", directory.string(), " has no ", tensor.name, " of shape [", join(tensor.shape),
           "]; the run's was ", manifest.base.model);
  }
  return {.frozen = read_by_name(source, config, {}),
          .copied = manifest.base.copied.empty()
                        ? nullptr
                        : std::make_shared<const io::DequantizedWeights>(directory, config.json)};
}

}  // namespace longhaul::weights
