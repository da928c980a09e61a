#include "longhaul/io/hub_fetch.hpp"

#include <algorithm>
#include <array>
#include <set>

#include "longhaul/base/error.hpp"
#include "longhaul/base/log.hpp"
#include "longhaul/io/files.hpp"
#include "longhaul/io/hub_cache.hpp"

#include "base/json.hpp"
#include "io/environment.hpp"
#include "io/hub_blob.hpp"

namespace longhaul::io {
namespace {

namespace fs = std::filesystem;

constexpr const char* single_weights = "model.safetensors";
constexpr const char* weights_index = "model.safetensors.index.json";
constexpr std::array small_files{"config.json",           "generation_config.json",  "tokenizer.json",
                                 "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json",
                                 "chat_template.jinja",   "chat_template.json"};

constexpr const char* templates_folder = "additional_chat_templates";

// The top folder of a model's main branch, and its further templates.
struct Listing {
  std::string commit;
  std::map<std::string, HubFile> files;
};

// Commits, digests and shard names come from the server and go into paths and URLs.
bool is_hex(const std::string& text, size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string::npos;
}

bool is_plain_name(const std::string& name) {
  const auto is_safe = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '.' || letter == '-' || letter == '_';
  };
  return !name.empty() && name.front() != '.' && std::ranges::all_of(name, is_safe);
}

std::set<std::string> shard_names(const fs::path& index) {
  std::set<std::string> names;
  const Json shards = read_json_object(index).value("weight_map", Json());
  for (const Json& name : shards) {
    if (!name.is_string() || !is_plain_name(name))
      refuse(index.string(), " names the shard ", name.dump(), ", which is not a plain file name");
    names.insert(name.get<std::string>());
  }
  if (names.empty()) refuse(index.string(), " names no shard");
  return names;
}

bool has_weights(const fs::path& directory) {
  if (fs::exists(directory / single_weights)) return true;
  return fs::exists(directory / weights_index) &&
         std::ranges::all_of(shard_names(directory / weights_index),
                             [&](const auto& name) { return fs::exists(directory / name); });
}

// Where the cache notes, with an empty file, that a commit has no file of some name.
fs::path absences(const fs::path& snapshot) {
  return snapshot.parent_path().parent_path() / ".no_exist" / snapshot.filename();
}

bool has_small_files(const fs::path& snapshot) {
  if (!fs::exists(snapshot / "preprocessor_config.json") && !fs::exists(snapshot / "processor_config.json") &&
      read_json_object(snapshot / "config.json").contains("vision_config")) {
    return false;
  }
  return std::ranges::all_of(small_files, [&](const char* name) {
    return fs::exists(snapshot / name) || fs::exists(absences(snapshot) / name);
  });
}

// Also gives the query that asks for the next page, or an empty one.
Json get_json(HubClient& hub, const std::string& path, std::string& next_page) {
  constexpr int64_t max_size = 64 << 20;
  std::string body;
  const std::string link = hub.get(path, 0, [&](int64_t offset, std::string_view bytes) {
    if (offset > max_size) throw HubUnreachable("the hub's answer to " + path + " does not end");
    body.resize(offset);
    body += bytes;
  })["link"];
  const size_t end = link.find(">; rel=\"next\""), query = link.rfind('?', end);
  next_page = end != std::string::npos && query != std::string::npos ? link.substr(query, end - query) : "";
  return json_from(body);
}

// Returns whether the folder holds that of the templates.
bool list_folder(HubClient& hub, const std::string& id, const std::string& folder, Listing& listing) {
  bool has_templates = false;
  std::string page;
  for (std::set<std::string> seen; seen.insert(page).second;) {  // the last page leads back to the empty query
    for (const Json& entry : get_json(hub, str("/api/models/", id, "/tree/", listing.commit, folder, page), page)) {
      has_templates = has_templates || entry.at("path") == templates_folder;
      if (entry.at("type") != "file") continue;
      const Json& stored = entry.contains("lfs") ? entry["lfs"] : entry;
      listing.files[entry.at("path")] = {entry.at("path"), stored.at("oid"), stored.at("size")};
    }
  }
  return has_templates;
}

bool is_further_template(const fs::path& name) {
  return name.parent_path() == templates_folder && name.extension() == ".jinja" && is_plain_name(name.filename());
}

Listing list_files(HubClient& hub, const std::string& id) try {
  Listing listing;
  std::string page;
  listing.commit = get_json(hub, "/api/models/" + id + "/revision/main", page).at("sha");
  if (!is_hex(listing.commit, 40)) fail("the hub gives '", listing.commit, "' as the commit of ", id);
  if (list_folder(hub, id, "", listing)) list_folder(hub, id, str('/', templates_folder), listing);
  return listing;
} catch (const Json::exception& error) {
  throw HubUnreachable(
      str("the answer about ", id, " is not the hub's (is a proxy or login page in the way?): ", error.what()));
}

void require_safetensors(const std::string& id, const Listing& listing) {
  if (listing.files.contains(single_weights) || listing.files.contains(weights_index)) return;
  if (listing.files.contains("pytorch_model.bin") || listing.files.contains("pytorch_model.bin.index.json")) {
    refuse(id, " has only pickled weights, which longhaul does not read; convert them with transformers, ",
           "AutoModelForCausalLM.from_pretrained(\"", id,
           "\").save_pretrained(DIR), save the tokenizer there too, and set model to DIR");
  }
  refuse(id, " has neither ", single_weights, " nor ", weights_index, "; choose a model in transformers' format");
}

fs::path download_model(const std::string& id, bool with_weights, const CheckConfig& check) {
  if (is_switched_on({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}))
    throw HubUnreachable(id + " is not wholly in the cache, and HF_HUB_OFFLINE forbids downloading it");
  HubClient hub(id);
  const Listing listing = list_files(hub, id);
  if (!listing.files.contains("config.json")) refuse(id, " has no config.json; choose a model in transformers' format");
  if (with_weights) require_safetensors(id, listing);

  const fs::path repository = hub_repository(id), snapshot = repository / "snapshots" / listing.commit;
  const auto download = [&](const std::string& name) {
    if (!listing.files.contains(name)) refuse(id, " lacks ", name, ", which its ", weights_index, " names");
    const HubFile& file = listing.files.at(name);
    if (file.digest.starts_with('*')) hub.refuse_gated();  // hidden from those without access
    if (!is_hex(file.digest, 40) && !is_hex(file.digest, 64))
      fail("the hub gives '", file.digest, "' as the digest of ", name);
    download_blob(hub, str('/', id, "/resolve/", listing.commit, '/', name), file, repository);
    fs::create_directories((snapshot / name).parent_path());
    const fs::path link = temporary_beside(snapshot / name);
    fs::create_symlink(str(is_further_template(name) ? "../" : "", "../../blobs/", file.digest), link);
    publish(link, snapshot / name);
  };
  for (const char* name : small_files) {
    if (listing.files.contains(name)) download(name);
  }
  for (const auto& [name, file] : listing.files) {
    const bool is_a_processors = is_plain_name(name) && name.ends_with("processor_config.json");
    if (is_further_template(name) || is_a_processors) download(name);
  }
  if (with_weights) check(snapshot / "config.json");
  if (with_weights && listing.files.contains(single_weights)) {
    download(single_weights);
  } else if (with_weights) {
    download(weights_index);
    for (const std::string& name : shard_names(snapshot / weights_index)) download(name);
  }

  fs::create_directories(absences(snapshot));
  for (const char* name : small_files) {
    if (!listing.files.contains(name)) write_file(absences(snapshot) / name, "");
  }
  // Last, since this is what makes the snapshot visible.
  fs::create_directories(repository / "refs");
  write_file_atomically(repository / "refs/main", listing.commit);
  return snapshot;
}

}  // namespace

fs::path fetch_model(const std::string& model, bool with_weights, const CheckConfig& check) {
  if (!is_model_id(model) || fs::exists(fs::path(model) / "config.json")) return find_model(model);
  const std::optional<fs::path> cached = look_for_model(model);
  const bool usable = cached && (!with_weights || has_weights(*cached));
  const bool from_modelscope = cached && cached->parent_path() != hub_repository(model) / "snapshots";
  if (usable && (from_modelscope || has_small_files(*cached))) return *cached;
  try {
    return download_model(model, with_weights, check);
  } catch (const HubUnreachable&) {
    // Another program filled the cache, and did not note which files the model lacks.
    if (!usable || !fs::exists(*cached / "tokenizer.json")) throw;
    log::warn("using the cached ", model, " without asking the hub whether it has more files");
    return *cached;
  }
}

}  // namespace longhaul::io
