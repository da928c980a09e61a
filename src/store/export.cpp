#include "longhaul/store/export.hpp"

#include <algorithm>
#include <iomanip>

#include "longhaul/cluster/agree.hpp"
#include "longhaul/io/files.hpp"
#include "longhaul/io/safetensors_writer.hpp"

#include "base/json.hpp"
#include "store/folders.hpp"
#include "store/model_files.hpp"

namespace longhaul::store {
namespace {

namespace fs = std::filesystem;

constexpr int64_t piece_values = 1 << 21;

struct Shard {
  std::string name;
  std::vector<TensorInfo> tensors;
  int64_t bytes = 0;
};

// In the model's order. A tensor above the limit gets a file to itself.
std::vector<Shard> plan_shards(const Manifest& manifest, const std::string& dtype, int64_t max_shard_size) {
  std::vector<Shard> shards{{"model.safetensors"}};
  for (const TensorInfo& tensor : manifest.tensors) {
    const int64_t bytes = tensor.whole().size() * io::dtype_bytes(dtype);
    if (!shards.back().tensors.empty() && shards.back().bytes + bytes > max_shard_size) shards.emplace_back();
    shards.back().tensors.push_back(tensor);
    shards.back().bytes += bytes;
  }
  for (size_t index = 0; shards.size() > 1 && index < shards.size(); ++index) {
    shards[index].name =
        str("model-", std::setfill('0'), std::setw(5), index + 1, "-of-", std::setw(5), shards.size(), ".safetensors");
  }
  return shards;
}

std::string index_text(const std::vector<Shard>& shards) {
  Json index;
  int64_t total = 0;
  for (const Shard& shard : shards) total += shard.bytes;
  index["metadata"]["total_size"] = total;
  for (const Shard& shard : shards) {
    for (const TensorInfo& tensor : shard.tensors) index["weight_map"][tensor.name] = shard.name;
  }
  return index.dump(2) + '\n';
}

void write_shard(const Checkpoint& checkpoint, const Shard& shard, const std::string& dtype,
                 const fs::path& directory) {
  io::SafetensorsWriter writer(directory / shard.name, shard.tensors, dtype);
  std::vector<float> values;
  for (const TensorInfo& tensor : shard.tensors) {
    const Box whole = tensor.whole();
    const int64_t piece_rows = std::max<int64_t>(1, piece_values / std::max<int64_t>(1, whole.columns));
    for (int64_t row = 0; row < whole.rows; row += piece_rows) {
      const Box piece = intersect(whole, {row, piece_rows, 0, whole.columns});
      values.resize(piece.size());
      checkpoint.read(tensor.name, Slot::weight, piece, values.data());
      writer.append(values);
    }
  }
  writer.finish();
}

void write_share(const Checkpoint& checkpoint, const ModelSource& source, const fs::path& directory,
                 int64_t max_shard_size, int share, int shares) {
  const std::vector<Shard> shards = plan_shards(checkpoint.manifest(), source.dtype, max_shard_size);
  fs::create_directories(directory);
  for (size_t index = share; index < shards.size(); index += shares)
    write_shard(checkpoint, shards[index], source.dtype, directory);
  if (share != 0) return;
  ModelFiles files = exported_model_files(source);
  if (shards.size() > 1) files["model.safetensors.index.json"] = index_text(shards);
  write_model_files(directory, files);
}

// Through links, and without a trailing slash, so that it has a name and a parent to rename in.
fs::path destination(const fs::path& to) {
  const fs::path resolved = fs::weakly_canonical(fs::absolute(to));
  return resolved.has_filename() ? resolved : resolved.parent_path();
}

}  // namespace

void export_model(const Checkpoint& checkpoint, const fs::path& to, int64_t max_shard_size,
                  const std::optional<std::string>& dtype) {
  ModelSource source = checkpoint.manifest().source;
  source.dtype = dtype.value_or(source.dtype);
  const fs::path temporary = io::temporary_beside(destination(to));
  try {
    write_share(checkpoint, source, temporary, max_shard_size, 0, 1);
    replace_directory(temporary, destination(to));
  } catch (const std::exception&) {
    remove_quietly(temporary);
    throw;
  }
}

void export_model(const Checkpoint& checkpoint, const fs::path& to, int64_t max_shard_size,
                  const cluster::Communicator& ranks) {
  const std::string operation = str("writing ", to.string());
  std::string temporary;
  cluster::agree(ranks, operation, [&] {
    if (ranks.is_root()) temporary = io::temporary_beside(destination(to));
  });
  ranks.broadcast(operation, temporary);
  try {
    cluster::agree_patiently(ranks, operation, [&] {
      write_share(checkpoint, checkpoint.manifest().source, temporary, max_shard_size, ranks.rank(), ranks.size());
    });
    cluster::agree_patiently(ranks, operation, [&] {
      if (ranks.is_root()) replace_directory(temporary, destination(to));
    });
  } catch (const cluster::Agreed&) {
    if (ranks.is_root()) remove_quietly(temporary);
    throw;
  }
}

}  // namespace longhaul::store
