#include <iostream>
#include <set>
#include <utility>

#include "longhaul/app/commands.hpp"
#include "longhaul/arch/model_spec.hpp"
#include "longhaul/base/log.hpp"
#include "longhaul/base/terminal.hpp"
#include "longhaul/checkpoint/adapter.hpp"
#include "longhaul/data/named_dataset.hpp"
#include "longhaul/io/files.hpp"
#include "longhaul/io/hub_cache.hpp"
#include "longhaul/io/hub_fetch.hpp"

#include "app/arguments.hpp"
#include "base/json.hpp"

namespace longhaul::app {
namespace {

namespace fs = std::filesystem;

// Prints the directory of each thing that it gets, once.
class Fetcher {
 public:
  // Of a model or an adapter.
  fs::path model(const std::string& name, bool weights) {
    const auto check = [&](const fs::path& config) { describe_model(io::read_file(config), name + ", config.json"); };
    fs::path directory = io::fetch_model(name, weights, check);
    print(directory);
    return directory;
  }

  // A path is left to the run, which may be the first to see it.
  void model_of_key(const std::string& key, const std::string& name, bool weights, bool with_base = true) {
    if (name.empty()) return;
    const bool is_of_hub = io::is_meant_for_hub(name);
    if (!is_of_hub) note_path(key, name);
    const fs::path directory = is_of_hub ? model(name, weights) : fs::path(name);
    if (with_base) base_of(directory, weights);
  }

  void base_of(const fs::path& adapter, bool weights) {
    if (fs::exists(adapter / "config.json")) return;
    const Json base =
        read_json_if_present(adapter / checkpoint::kAdapterConfigName).value("base_model_name_or_path", Json());
    if (base.is_string()) model_of_key("the adapter's base model", base, weights, false);
  }

  void datasets(const std::string& key, const std::vector<std::string>& entries, data::Purpose purpose) {
    for (const std::string& entry : entries) {
      if (const std::optional<fs::path> directory = data::fetch_named_dataset(entry, purpose)) {
        print(*directory);
      } else {
        note_path(key, entry);
      }
    }
  }

 private:
  static void note_path(const std::string& key, const std::string& name) {
    log::info(key, ": ", printable_line(name), " is taken for a path, so there is nothing to fetch");
  }

  void print(const fs::path& directory) {
    if (printed_.insert(directory).second) std::cout << printable_line(directory.string()) << '\n' << std::flush;
  }

  std::set<fs::path> printed_;
};

// The other values of the key are a file, a built-in name or Jinja.
bool names_a_model(const std::string& chat_template) {
  const fs::path extension = fs::path(chat_template).extension();
  return chat_template.find('/') != std::string::npos && io::is_meant_for_hub(chat_template) && extension != ".jinja" &&
         extension != ".j2" && extension != ".jinja2" && extension != ".txt";
}

}  // namespace

ExitCode fetch(CommandLine line) {
  const bool weights = take_switch(line, "weights", true);
  if (line.positional.size() > 1 || (line.positional.empty() && line.flags.empty())) {
    refuse("usage: longhaul fetch MODEL_ID, longhaul fetch --dataset ID, or longhaul fetch CONFIG.yaml");
  }
  const bool has_config = !line.positional.empty() && names_a_config(line.positional[0]);
  const std::vector<std::string> models = has_config ? std::vector<std::string>() : std::exchange(line.positional, {});
  const RunConfig run = load_config(line);

  Fetcher fetcher;
  for (const std::string& model : models) fetcher.base_of(fetcher.model(model, weights), weights);
  fetcher.model_of_key("model", run.model, weights && run.model_init != "random");
  for (const std::string& adapter : run.adapters) fetcher.model_of_key("adapters", adapter, weights, run.model.empty());
  fetcher.model_of_key("ref_model", run.ref_model, weights);
  fetcher.model_of_key("teacher_model", run.teacher_model, weights);
  if (names_a_model(run.chat_template)) fetcher.model(run.chat_template, false);
  fetcher.datasets("dataset", run.dataset, has_config ? data::Purpose::training : data::Purpose::all_splits);
  fetcher.datasets("val_dataset", run.val_dataset, data::Purpose::validation);
  return ExitCode::finished;
}

}  // namespace longhaul::app
