#include "checkpoint/final_model.hpp"

#include <algorithm>
#include <vector>

#include "longhaul/base/log.hpp"
#include "longhaul/checkpoint/adapter.hpp"
#include "longhaul/io/files.hpp"
#include "longhaul/io/model_weights.hpp"

#include "base/json.hpp"
#include "base/paths.hpp"
#include "checkpoint/folders.hpp"
#include "checkpoint/model_files.hpp"

namespace longhaul::checkpoint {
namespace {

namespace fs = std::filesystem;

constexpr const char* tokenizer_name = "tokenizer.json";

// `original` is what the export copied to this file, if it did.
std::optional<std::string> flaw_of_file(const fs::path& file, const std::optional<std::string>& original) {
  const std::string name = file.filename();
  if (!fs::is_regular_file(file)) return "lacks " + name;
  const std::string text = io::read_file(file);
  if (text == original) return std::nullopt;
  if (text.empty()) return "has an empty " + name;
  if (file.extension() != ".json") return std::nullopt;
  const Json json = json_or_null_from(text);
  const bool may_be_bare =
      name == "generation_config.json" || (!name.ends_with("config.json") && name != tokenizer_name);
  if (json.is_null() || (!may_be_bare && (!json.is_object() || json.empty()))) return "has a damaged " + name;
  return std::nullopt;
}

// Stops at the first difference, which two models have in their first block.
bool have_same_bytes(const fs::path& one, const fs::path& other) {
  constexpr int64_t block_bytes = 1 << 20;
  if (!fs::is_regular_file(other)) return false;
  const io::File first(one, io::File::Mode::read), second(other, io::File::Mode::read);
  const int64_t size = first.size();
  if (size != second.size()) return false;
  std::string a, b;
  for (int64_t at = 0; at < size; at += block_bytes) {
    a.resize(std::min(block_bytes, size - at));
    b.resize(a.size());
    first.read(at, a.data(), std::ssize(a));
    second.read(at, b.data(), std::ssize(b));
    if (a != b) return false;
  }
  return true;
}

// The files of `fresh` that are missing or empty in `old`; nothing if that differs in any other way.
std::optional<std::vector<fs::path>> files_to_complete(const fs::path& fresh, const fs::path& old) {
  std::vector<fs::path> lacking;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(fresh)) {
    const fs::path name = entry.path().lexically_relative(fresh), twin = old / name;
    if (entry.is_directory() || have_same_bytes(entry, twin)) continue;
    const bool is_lacking = !is_present(twin) || (fs::is_regular_file(twin) && fs::is_empty(twin));
    if (!is_lacking || name.extension() == ".safetensors") return std::nullopt;
    lacking.push_back(name);
  }
  return lacking;
}

}  // namespace

std::optional<std::string> flaw_of_model(const fs::path& model, const fs::path& source) {
  if (!fs::is_directory(model)) return "is missing";
  const bool is_adapter = fs::exists(model / kAdapterConfigName) || fs::exists(model / kAdapterWeightsName);
  if (auto flaw = flaw_of_file(model / (is_adapter ? kAdapterConfigName : "config.json"), std::nullopt)) return flaw;
  if (auto flaw = flaw_of_file(model / "generation_config.json", std::nullopt)) return flaw;
  const ModelFiles originals = read_model_files(source);
  if (fs::exists(model / tokenizer_name) && !originals.contains(tokenizer_name)) {
    if (auto flaw = flaw_of_file(model / tokenizer_name, std::nullopt)) return flaw;
  }
  for (const auto& [name, content] : originals) {
    const bool may_be_left_out = name == "chat_template.json" || fs::path(name).has_parent_path();  // other templates
    if (may_be_left_out || name == "config.json") continue;
    if (auto flaw = flaw_of_file(model / name, content)) return flaw;
  }
  try {
    const io::ModelWeights headers_and_sizes(is_adapter ? model / kAdapterWeightsName : model);
    return std::nullopt;
  } catch (const InputError&) {
    return "has missing or damaged weights";
  }
}

void publish_model(const fs::path& temporary, const fs::path& to) {
  if (!is_present(to) || (fs::is_directory(to) && fs::is_empty(to))) return io::publish(temporary, to);
  if (const auto lacking = fs::is_directory(to) ? files_to_complete(temporary, to) : std::nullopt) {
    for (const fs::path& name : *lacking) {
      if (name.has_parent_path()) fs::create_directory(to / name.parent_path());
      io::publish(temporary / name, to / name);
    }
    return remove_quietly(temporary);
  }
  const fs::path aside = create_superseded_folder(to.parent_path()) / to.filename();
  io::publish(to, aside);
  log::info("note: the earlier ", to.filename().string(), "/, with all that was in it, is now ", aside.string());
  io::publish(temporary, to);
}

}  // namespace longhaul::checkpoint
