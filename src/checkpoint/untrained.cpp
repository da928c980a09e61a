#include "longhaul/checkpoint/untrained.hpp"

#include <algorithm>
#include <system_error>
#include <utility>
#include <vector>

#include "longhaul/base/hash.hpp"
#include "longhaul/base/text.hpp"
#include "longhaul/io/files.hpp"
#include "longhaul/io/safetensors_writer.hpp"

#include "checkpoint/folders.hpp"

namespace longhaul::checkpoint {
namespace {

namespace fs = std::filesystem;

// Named after the base model's fingerprint, so that no other model's checkpoint takes it.
std::string file_name(const Manifest& manifest) {
  return str("untrained-", Hasher().field(manifest.defining_keys.at("model")).hex().substr(0, 8), ".safetensors");
}

std::vector<std::string> untrained_names(const Manifest& manifest) {
  std::vector<std::string> names = manifest.base.copied;
  for (const TensorInfo& tensor : manifest.base.tensors) names.push_back(stored_name(manifest.source, tensor.name));
  return names;
}

}  // namespace

std::string stored_name(const ModelSource& source, const std::string& name) {
  for (const auto& [loaded, stored] : source.spellings) {
    if (name.starts_with(loaded)) return stored + name.substr(loaded.size());
  }
  return name;
}

void keep_untrained(const Manifest& manifest, const fs::path& directory, const std::optional<fs::path>& earlier) {
  const std::string name = file_name(manifest);
  if (earlier) {
    std::error_code ignored;
    fs::create_hard_link(*earlier / name, directory / name, ignored);
    if (fs::equivalent(*earlier / name, directory / name, ignored)) return;
  }
  const io::DequantizedWeights weights(manifest.source.directory, manifest.source.config);
  std::vector<io::StoredTensor> tensors;
  for (const std::string& tensor : untrained_names(manifest)) {
    for (const io::StoredTensor* part : weights.tensor(tensor).parts) tensors.push_back(*part);
  }
  const fs::path temporary = io::temporary_beside(directory / name);
  try {
    io::SafetensorsWriter(temporary, {}, tensors).finish();
    io::publish(temporary, directory / name);
  } catch (const std::exception&) {
    remove_quietly(temporary);
    throw;
  }
}

std::optional<Untrained> open_kept_untrained(const Manifest& manifest, const fs::path& directory) {
  const fs::path file = directory / file_name(manifest);
  if (!fs::exists(file)) return std::nullopt;
  const auto kept = std::make_shared<const io::DequantizedWeights>(file, manifest.source.config);
  if (!std::ranges::all_of(untrained_names(manifest), [&](const std::string& name) { return kept->has(name); })) {
    return std::nullopt;
  }
  const auto read = [kept, source = manifest.source](const std::string& name, const Box& box, float* out) {
    const TensorInfo& stored = kept->tensor(stored_name(source, name)).info;
    kept->read(stored.name, stored.whole().columns, box, out);
  };
  return Untrained{.frozen = read, .copied = kept};
}

}  // namespace longhaul::checkpoint
