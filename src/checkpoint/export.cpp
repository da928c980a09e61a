#include "longhaul/checkpoint/export.hpp"

#include <algorithm>
#include <iomanip>
#include <set>

#include "longhaul/arch/model_spec.hpp"
#include "longhaul/checkpoint/recorded_keys.hpp"
#include "longhaul/checkpoint/weights_digest.hpp"
#include "longhaul/cluster/agree.hpp"
#include "longhaul/io/files.hpp"
#include "longhaul/io/safetensors_writer.hpp"

#include "base/json.hpp"
#include "checkpoint/final_model.hpp"
#include "checkpoint/folders.hpp"
#include "checkpoint/model_files.hpp"

namespace longhaul::checkpoint {
namespace {

namespace fs = std::filesystem;

constexpr int64_t piece_values = 1 << 19;  // small, since a launch exports beside all that it trained with

struct Shard {
  std::string name;
  std::vector<TensorInfo> tensors;
  std::vector<io::StoredTensor> copied;
  int64_t bytes = 0;
};

// In the model's order. A tensor above the limit gets a file to itself.
std::vector<Shard> plan_shards(const std::vector<TensorInfo>& tensors, const ModelSource& source,
                               const std::vector<io::StoredTensor>& copied, int64_t max_shard_size) {
  std::vector<Shard> shards{{"model.safetensors"}};
  const auto shard_for = [&](int64_t bytes) -> Shard& {
    if (shards.back().bytes > 0 && shards.back().bytes + bytes > max_shard_size) shards.emplace_back();
    shards.back().bytes += bytes;
    return shards.back();
  };
  for (const TensorInfo& tensor : tensors) {
    shard_for(tensor.whole().size() * io::dtype_bytes(exported_dtype(source, tensor.name))).tensors.push_back(tensor);
  }
  for (const io::StoredTensor& tensor : copied) shard_for(tensor.end - tensor.begin).copied.push_back(tensor);
  for (size_t index = 0; shards.size() > 1 && index < shards.size(); ++index) {
    shards[index].name =
        str("model-", std::setfill('0'), std::setw(5), index + 1, "-of-", std::setw(5), shards.size(), ".safetensors");
  }
  return shards;
}

std::string index_text(const std::vector<Shard>& shards, const ModelSource& source) {
  Json index;
  int64_t total = 0;
  for (const Shard& shard : shards) total += shard.bytes;
  index["metadata"]["total_size"] = total;
  std::vector<JsonMember> places;
  for (const Shard& shard : shards) {
    for (const TensorInfo& tensor : shard.tensors) places.emplace_back(stored_name(source, tensor.name), shard.name);
    for (const io::StoredTensor& tensor : shard.copied) places.emplace_back(tensor.info.name, shard.name);
  }
  index["weight_map"] = json_object_of(places);
  return index.dump(2) + '\n';
}

// One process's files of an export.
class ShareWriter {
 public:
  ShareWriter(const Checkpoint& checkpoint, const std::optional<std::string>& dtype, const Untrained& untrained)
      : checkpoint_(checkpoint),
        manifest_(checkpoint.manifest()),
        source_(manifest_.source),
        untrained_(untrained),
        tuning_(has_adapters() ? parse_adapter_config(manifest_.adapter_config, checkpoint.directory()).tuning
                               : Tuning()),
        merge_(tuning_, all_tensors(),
               [this](const std::string& name, const Box& box, float* out) { read_trained(name, box, out); }) {
    source_.dtype = dtype.value_or(source_.dtype);
    for (const TensorInfo& tensor : manifest_.base.tensors) frozen_.insert(tensor.name);
  }

  // Returns this share's term of the frozen weights' digest.
  WeightsDigest write(const fs::path& directory, int64_t max_shard_size, int share, int shares) {
    const std::vector<Shard> shards = is_adapter()
                                          ? std::vector<Shard>{{kAdapterWeightsName, manifest_.tensors}}
                                          : plan_shards(model_tensors(), source_, copied_tensors(), max_shard_size);
    fs::create_directory(directory);
    for (size_t index = share; index < shards.size(); index += shares) write_shard(shards[index], directory);
    if (share != 0) return digest_;
    ModelFiles files = exported_model_files(source_, is_untied());
    if (shards.size() > 1) files["model.safetensors.index.json"] = index_text(shards, source_);
    if (is_adapter()) make_adapter_files(files, source_, manifest_.adapter_config);
    if (std::string keys = recorded_keys_text(manifest_.defining_keys, is_adapter()); !keys.empty()) {
      files[kRecordedKeysName] = std::move(keys);
    }
    write_model_files(directory, files);
    return digest_;
  }

  void check(const WeightsDigest& whole) const {
    if (!is_adapter() && !manifest_.base.tensors.empty()) check_frozen_digest(manifest_.base, whole.hex());
  }

 private:
  bool has_adapters() const { return !manifest_.adapter_config.empty(); }
  bool is_untied() const {
    return !tuning_.modules_to_save.empty() &&
           unties_embeddings(tuning_, describe_model(source_.config, "the checkpoint's config.json"));
  }
  bool is_adapter() const { return has_adapters() && !untrained_.frozen; }

  std::vector<TensorInfo> all_tensors() const {
    std::vector<TensorInfo> tensors = manifest_.base.tensors;
    tensors.insert(tensors.end(), manifest_.tensors.begin(), manifest_.tensors.end());
    return tensors;
  }

  std::vector<TensorInfo> model_tensors() const {
    std::vector<TensorInfo> tensors = all_tensors();
    std::erase_if(tensors, [](const TensorInfo& tensor) { return is_adapter_tensor(tensor.name); });
    return tensors;
  }

  std::vector<io::StoredTensor> copied_tensors() const {
    std::vector<io::StoredTensor> tensors;
    tensors.reserve(manifest_.base.copied.size());
    for (const std::string& name : manifest_.base.copied) tensors.push_back(untrained_.copied->stored(name));
    return tensors;
  }

  std::string defining_key(const std::string& name) const {
    const auto found = manifest_.defining_keys.find(name);
    return found != manifest_.defining_keys.end() ? found->second : "";
  }

  // A run that computes in bfloat16 trains and evaluates the nearest such values, so a 16-bit export is of those.
  void read_trained(const std::string& name, const Box& box, float* out) const {
    checkpoint_.read(name, Slot::weight, box, out);
    const bool is_bfloat16_run = source_.compute_dtype == "bfloat16" || defining_key("torch_dtype") == R"("bfloat16")";
    if (is_bfloat16_run && io::dtype_bytes(exported_dtype(source_, name)) == 2)
      io::round_to_nearest("bfloat16", {out, out + box.size()});
  }

  void read(const TensorInfo& tensor, const Box& piece, float* values) {
    if (!frozen_.contains(tensor.name)) {
      read_trained(tensor.name, piece, values);
    } else {
      untrained_.frozen(tensor.name, piece, values);
      digest_.add(tensor, piece, values);
      if (!merge_.changes(tensor.name)) return;
      merge_.apply(tensor.name, piece, values);
    }
    // Seeded by the base, so that a model that is trained and exported over and over gets new draws each time.
    io::round_at_random(exported_dtype(source_, tensor.name), defining_key("model"), tensor, piece, values);
  }

  void write_shard(const Shard& shard, const fs::path& directory) {
    std::vector<io::WrittenTensor> written;
    written.reserve(shard.tensors.size());
    for (const auto& [name, shape] : shard.tensors) {
      written.push_back(
          {.info = {.name = is_adapter() ? kAdapterPrefix + name : stored_name(source_, name), .shape = shape},
           .dtype = exported_dtype(source_, name)});
    }
    io::SafetensorsWriter writer(directory / shard.name, written, shard.copied);
    std::vector<float> values;
    for (const TensorInfo& tensor : shard.tensors) {
      const Box whole = tensor.whole();
      const int64_t piece_rows = std::max<int64_t>(1, piece_values / std::max<int64_t>(1, whole.columns));
      for (int64_t row = 0; row < whole.rows; row += piece_rows) {
        const Box piece = intersect(whole, {row, piece_rows, 0, whole.columns});
        values.resize(piece.size());
        read(tensor, piece, values.data());
        writer.append(values);
      }
    }
    writer.finish();
  }

  const Checkpoint& checkpoint_;
  const Manifest& manifest_;
  ModelSource source_;
  const Untrained& untrained_;
  Tuning tuning_;
  AdapterMerge merge_;
  std::set<std::string> frozen_;
  WeightsDigest digest_;
};

// Through links, and without a trailing slash, so that it has a name and a parent to rename in.
fs::path destination(const fs::path& to) {
  const fs::path resolved = fs::weakly_canonical(fs::absolute(to));
  return resolved.has_filename() ? resolved : resolved.parent_path();
}

}  // namespace

void export_model(const Checkpoint& checkpoint, const fs::path& to, int64_t max_shard_size,
                  const std::optional<std::string>& dtype, const Untrained& untrained) {
  ShareWriter writer(checkpoint, dtype, untrained);
  const fs::path temporary = io::temporary_beside(destination(to));
  try {
    writer.check(writer.write(temporary, max_shard_size, 0, 1));
    publish_model(temporary, destination(to));
  } catch (const std::exception&) {
    remove_quietly(temporary);
    throw;
  }
}

void export_model(const Checkpoint& checkpoint, const fs::path& to, int64_t max_shard_size,
                  const cluster::Communicator& ranks, const Untrained& untrained) {
  ShareWriter writer(checkpoint, std::nullopt, untrained);
  const std::string operation = str("writing ", to.string());
  std::string temporary;
  cluster::agree(ranks, operation, [&] {
    if (ranks.is_root()) temporary = io::temporary_beside(destination(to));
  });
  ranks.broadcast(operation, temporary);
  try {
    WeightsDigest digest;
    cluster::agree_patiently(ranks, operation,
                             [&] { digest = writer.write(temporary, max_shard_size, ranks.rank(), ranks.size()); });
    digest = digest.over(ranks);
    cluster::agree_patiently(ranks, operation, [&] {
      writer.check(digest);
      if (ranks.is_root()) publish_model(temporary, destination(to));
    });
  } catch (const cluster::Agreed&) {
    if (ranks.is_root()) remove_quietly(temporary);
    throw;
  }
}

std::string exported_dtype(const ModelSource& source, const std::string& tensor) {
  return source.float32_tensors.contains(tensor) && io::dtype_bytes(source.dtype) == 2 ? "float32" : source.dtype;
}

void check_frozen_digest(const FrozenBase& base, const std::string& digest) {
  if (digest == base.digest) return;
  refuse("model: its weights are not those that the run was trained on (digest ", digest, ", not ", base.digest,
         "). The run's were ", base.model, "; give that model, or a copy of it, with --model");
}

}  // namespace longhaul::checkpoint
