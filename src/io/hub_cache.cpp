#include "longhaul/io/hub_cache.hpp"

#include <algorithm>
#include <cctype>
#include <sstream>
#include <vector>

#include "longhaul/base/error.hpp"

#include "base/paths.hpp"
#include "io/environment.hpp"

namespace longhaul::io {
namespace {

namespace fs = std::filesystem;

fs::path home() { return environment({"HOME"}); }

fs::path path_setting(const char* variable, const fs::path& fallback) {
  const std::string value = environment({variable});
  return value.empty() ? fallback : fs::path(expand_home(value));
}

std::string replaced(const std::string& text, char old, const std::string& with) {
  std::string result;
  for (const char letter : text) result += letter == old ? with : std::string(1, letter);
  return result;
}

bool holds_config(const fs::path& directory) { return fs::is_regular_file(examine_path(directory / "config.json")); }

std::vector<fs::path> cached_places(const std::string& id) {
  std::vector<fs::path> places;
  const fs::path repository = hub_repository(id);
  if (const std::string commit = main_commit(repository); !commit.empty()) {
    places.push_back(repository / "snapshots" / commit);
  }
  // ModelScope's layout has changed several times.
  const fs::path cache = path_setting("MODELSCOPE_CACHE", home() / ".cache/modelscope");
  for (const fs::path& root : {cache / "models", cache / "hub/models", cache / "hub", cache}) {
    places.push_back(root / replaced(id, '/', "--") / "snapshots/master");
    places.push_back(root / id);
    places.push_back(root / replaced(id, '.', "___"));
  }
  return places;
}

}  // namespace

bool is_model_id(const std::string& text) {
  const auto is_word = [](unsigned char letter) { return std::isalnum(letter) != 0 || letter == '_'; };
  const auto is_name = [&](const std::string& name) {
    return !name.empty() && is_word(name.front()) && is_word(name.back()) &&
           std::ranges::all_of(name, [&](char letter) { return is_word(letter) || letter == '-' || letter == '.'; });
  };
  if (text.find("..") != std::string::npos || text.find("--") != std::string::npos) return false;
  const size_t slash = text.find('/');
  return is_name(text.substr(0, slash)) && (slash == std::string::npos || is_name(text.substr(slash + 1)));
}

fs::path hub_home() {
  return path_setting("HF_HOME", path_setting("XDG_CACHE_HOME", home() / ".cache") / "huggingface");
}

fs::path hub_repository(const std::string& id, HubKind kind) {
  return path_setting("HF_HUB_CACHE", path_setting("HUGGINGFACE_HUB_CACHE", hub_home() / "hub")) /
         str(name_of(kind), "s--", replaced(id, '/', "--"));
}

std::string main_commit(const fs::path& repository) {
  const fs::path main = repository / "refs/main";
  std::string commit;
  if (fs::is_regular_file(examine_path(main))) std::istringstream(read_input(main)) >> commit;
  return commit;
}

bool is_meant_for_hub(const std::string& name) {
  const fs::path owner = fs::path(name).parent_path();
  return is_model_id(name) && !is_present(name) && (owner.empty() || !is_present(owner));
}

std::string locate_adapter(const std::string& name) {
  if (!is_model_id(name) || is_present(name)) return name;
  for (const fs::path& place : cached_places(name)) {
    if (is_present(place / "adapter_config.json") && !holds_config(place)) return place;
  }
  return name;
}

std::optional<fs::path> look_for_model(const std::string& model, const std::string& revision) {
  if (!model.empty() && holds_config(expand_home(model))) return expand_home(model);
  if (!is_model_id(model)) return std::nullopt;
  fs::path pinned = hub_repository(model) / "snapshots" / revision;
  if (!revision.empty() && holds_config(pinned)) return pinned;
  for (const fs::path& place : cached_places(model)) {
    if (holds_config(place)) return place;
  }
  return std::nullopt;
}

std::string revision_of(const std::string& model, const fs::path& directory) {
  const bool is_snapshot = is_model_id(model) && directory.parent_path() == hub_repository(model) / "snapshots";
  return is_snapshot ? directory.filename().string() : "";
}

fs::path find_model(const std::string& model, const std::string& revision) {
  if (model.empty()) refuse("model is not set; give a model directory or the id of a fetched model");
  if (const auto found = look_for_model(model, revision)) return *found;
  if (fs::exists(examine_path(expand_home(model)))) {
    refuse("model: ", model, " holds no config.json; name the directory of a Hugging Face model");
  }
  if (!is_model_id(model))
    refuse("model: there is no directory '", model, "', and that is not a model id (owner/name)");
  refuse("model: ", model, " is not a directory, and is in neither the Hugging Face cache (",
         hub_repository(model).parent_path().string(), ") nor ModelScope's; download it with `longhaul fetch ", model,
         "` on a machine with internet access");
}

}  // namespace longhaul::io
