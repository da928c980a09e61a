#include "app/named_model.hpp"

#include <algorithm>
#include <memory>
#include <set>
#include <utility>

#include "longhaul/base/log.hpp"
#include "longhaul/checkpoint/export.hpp"
#include "longhaul/cluster/agree.hpp"
#include "longhaul/config/objective.hpp"
#include "longhaul/io/files.hpp"
#include "longhaul/io/hub_cache.hpp"
#include "longhaul/rundir/begun.hpp"
#include "longhaul/weights/initial.hpp"
#include "longhaul/weights/trained.hpp"

#include "base/format_version.hpp"
#include "base/paths.hpp"
#include "config/keys.hpp"

namespace longhaul::app {
namespace {

namespace fs = std::filesystem;

Json args_of(const rundir::Trained& trained) {
  if (trained.args_file.empty()) return Json::object();
  Json args = read_json_object(trained.args_file);
  refuse_newer_format(trained.args_file.string(), args.value(kVersionKey, Json(kConfigFormatVersion)),
                      kConfigFormatVersion);
  return args;
}

// Those of the data and of what is measured. The weights bring their own, and the layout is this launch's affair.
std::set<std::string> inherited_names(const CommandLine& line, NamedModel::Purpose purpose) {
  std::set<std::string> names;
  const auto add_area_of = [&](const std::string& key) {
    for (const KeyArea& area : key_areas()) {
      if (std::ranges::count(area.keys, key, &Key::name) == 0) continue;
      for (const Key& neighbour : area.keys) names.insert(neighbour.name);
    }
  };
  add_area_of("val_dataset");
  names.insert({"model_name", "model_author"});
  if (purpose == NamedModel::Purpose::evaluating) {
    names.insert({"global_batch_size", "eval_iters", "loss_scale", "torch_dtype"});
    if (!line.flags.contains("rlhf_type")) add_area_of("rlhf_type");
  }
  names.erase("chat_template");  // the weights have its text, and its file may be gone
  if (line.flags.contains("val_dataset")) names.erase("split_dataset_ratio");
  if (line.flags.contains("split_dataset_ratio")) names.erase("val_dataset");
  if (line.flags.contains("packing")) names.erase("packing_length");
  return names;
}

RunConfig load_over_run(CommandLine line, const Json& args, NamedModel::Purpose purpose) {
  const RunConfig defaults = default_config();
  Json keys{{kVersionKey, kConfigFormatVersion}};
  for (const std::string& name : inherited_names(line, purpose)) {
    if (args.contains(name) && args[name] != find_key(name)->binding.get(defaults)) keys[name] = args[name];
  }
  const io::File file = io::File::in_memory();
  const std::string text = keys.dump(2);
  file.write(0, text.data(), std::ssize(text));
  line.positional = {file.path().string()};
  RunConfig config = load_config(line);
  // The run has accepted what its own data loses.
  config.has_begun = !line.flags.contains("val_dataset") && !line.flags.contains("dataset");
  return config;
}

// What the run compared its model with. Empty where no directory holds that.
std::string reference_of(const rundir::Trained& trained, const std::optional<std::string>& base) {
  const Json args = args_of(trained);
  const auto text = [&](const char* key) {
    return args.value(key, Json()).is_string() ? args[key].get<std::string>() : "";
  };
  RunConfig run;
  run.rlhf_type = text("rlhf_type");
  if (!needs_reference(run)) return "";
  if (!text("ref_model").empty() || text("model_init") == "random") return text("ref_model");
  for (const Json& adapter : args.value("adapters", Json())) {
    if (adapter.is_string()) return adapter;
  }
  if (base || text("model").empty()) return base.value_or("");
  return io::look_for_model(text("model"), trained.revision).value_or(text("model"));
}

}  // namespace

std::optional<std::string> find_base(const rundir::Trained& trained, const std::optional<std::string>& given) {
  std::string name = trained.manifest ? trained.manifest->base.model : "";
  if (name.empty() && !trained.is_checkpoint && !fs::exists(trained.path / "config.json")) {
    name = checkpoint::Adapter(trained.path).config().base_model;
  }
  if (given || name.empty()) return given;
  const std::optional<fs::path> found = io::look_for_model(name, trained.revision);
  return found ? std::optional(found->string()) : std::nullopt;
}

void validate_on_dataset(CommandLine& line) {
  if (line.flags.contains("val_dataset") || line.flags.contains("split_dataset_ratio")) return;
  auto flag = line.flags.extract("dataset");
  if (flag.empty()) return;
  if (flag.mapped().empty()) refuse("--dataset needs a file");
  line.flags["val_dataset"] = std::move(flag.mapped());
}

NamedModel::NamedModel(CommandLine line, Purpose purpose, int rank, int ranks) {
  std::optional<rundir::Trained> trained;
  std::optional<std::string> base;
  if (line.positional.size() == 1 && is_folder(line.positional[0])) {
    if (line.flags.contains("adapters")) refuse("--adapters goes with --model BASE, not with a directory before it");
    trained = rundir::find_trained(line.positional[0], true);
    base = line.take("model");
    validate_on_dataset(line);
    const bool names_reference = line.flags.contains("ref_model");
    const Json args = args_of(*trained);
    config_ = load_over_run(std::move(line), args, purpose);
    const bool reads_base = take(*trained, base, rank, ranks);
    const bool compares = purpose == Purpose::evaluating && needs_reference(config_);
    if (base && !reads_base && !(compares && config_.ref_model.empty())) {
      refuse("--model: ", trained->path.string(), " needs no base model; leave the flag out");
    }
    if (compares && !names_reference && !reads_base && args.value("quant_bits", Json()) == 4) {
      refuse("the run's reference was quantized, and that of a merged model is not; evaluate the run's final/, or ",
             "name a reference with --ref_model");
    }
  } else {
    config_ = load_config(line);
    const std::string named = config_.adapters.empty() ? config_.model : config_.adapters.front();
    if (!config_.adapters.empty() && !config_.model.empty()) base = config_.model;
    const bool is_model = is_folder(named) && rundir::is_model_directory(named);
    if (is_model ||
        (is_folder(named) && (fs::exists(fs::path(named) / "manifest.json") || rundir::holds_a_run(named)))) {
      trained = rundir::find_trained(named, false);
      if (!is_model) take(*trained, base, rank, ranks);
    }
  }
  if (purpose != Purpose::evaluating || !trained || !needs_reference(config_) || !config_.ref_model.empty()) return;
  config_.ref_model = reference_of(*trained, base);
  if (!config_.ref_model.empty()) log::info("note: the reference is ", config_.ref_model, ", as in the model's run");
}

void NamedModel::check_ranks_agree(const cluster::Communicator& ranks) const {
  const std::vector<std::string> names = ranks.all_gather("finding the model", taken_);
  if (std::ranges::count(names, taken_) == std::ssize(names)) return;
  throw cluster::Agreed(ExitCode::failed, "the ranks found different checkpoints to be the newest; name one of them");
}

// A checkpoint is read as its export would be. Only an adapter's few weights are written out for that.
bool NamedModel::take(const rundir::Trained& trained, const std::optional<std::string>& base, int rank, int ranks) {
  const std::optional<std::string> found_base = find_base(trained, base);
  const bool is_adapter =
      trained.is_checkpoint ? !trained.manifest->adapter_config.empty() : !fs::exists(trained.path / "config.json");
  taken_ = trained.path.filename();
  fs::path directory = trained.path;
  bool reads_base = is_adapter;
  if (trained.is_checkpoint) {
    const auto stored = std::make_shared<const checkpoint::Checkpoint>(trained.path);
    const checkpoint::Manifest& manifest = stored->manifest();
    stored->verify(rank, ranks);
    directory = scratch_.emplace().path() / "model";
    if (is_adapter) {
      checkpoint::export_model(*stored, directory, config_.max_shard_size, "float32");
    } else {
      checkpoint::export_without_weights(*stored, directory);
      const fs::path folder = fs::canonical(trained.path).parent_path();
      const bool has_untrained = checkpoint::has_untrained(manifest);
      reads_base = has_untrained && !checkpoint::open_kept_untrained(manifest, folder);
      weights_ = weights::whole_model_source(
          stored, has_untrained ? weights::open_untrained(manifest, folder, found_base) : checkpoint::Untrained());
    }
    scratch_->remove_on_signals();
  }
  if (reads_base && !found_base)
    refuse("the base model of ", trained.path.string(), " is not here; give a copy with --model");
  if (reads_base && trained.manifest) weights::check_base(*trained.manifest, io::find_model(*found_base));
  const bool has_random_base =
      is_adapter && trained.manifest && trained.manifest->defining_keys.at("model_init") == R"("random")";
  config_.model_init = has_random_base ? "random" : default_config().model_init;
  if (has_random_base) config_.seed = std::stoll(trained.manifest->defining_keys.at("seed"));
  config_.model = is_adapter ? *found_base : directory.string();
  config_.adapters = is_adapter ? std::vector{directory.string()} : std::vector<std::string>();
  return reads_base;
}

}  // namespace longhaul::app
