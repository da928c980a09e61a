#include "longhaul/checkpoint/room.hpp"

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cmath>
#include <memory>

#include "longhaul/base/log.hpp"
#include "longhaul/checkpoint/export.hpp"
#include "longhaul/cluster/agree.hpp"
#include "longhaul/config/cadence.hpp"
#include "longhaul/io/files.hpp"
#include "longhaul/io/safetensors_writer.hpp"

#include "checkpoint/export_files.hpp"
#include "checkpoint/folders.hpp"
#include "cluster/process.hpp"

namespace longhaul::checkpoint {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view trying = "trying the room in output_dir";

// Returns the bytes that the file system has no way to reserve. posix_fallocate would write them instead.
int64_t reserve(const fs::path& path, int64_t bytes) {
  io::File file(path, io::File::Mode::replace);
  file.write(0, "x", 1);
  const bool is_reserved = bytes == 0 || ::fallocate(file.descriptor(), 0, 0, bytes) == 0;
  if (!is_reserved && (errno == ENOSPC || errno == EDQUOT || errno == EFBIG)) {
    throw std::system_error(errno, std::generic_category());
  }
  file.finish();
  return is_reserved ? 0 : bytes;
}

// What the file system reports, if it does.
std::optional<double> free_bytes(const fs::path& directory) {
  std::error_code error;
  const fs::space_info space = fs::space(directory, error);
  if (error || space.capacity == 0) return std::nullopt;
  return static_cast<double>(space.available);
}

// Of the towers and the like, which the run has kept in `directory` or else takes from the base model.
int64_t all_copied_bytes(const Manifest& manifest, const fs::path& directory) {
  if (manifest.base.copied.empty()) return 0;
  const std::optional<Untrained> kept = open_kept_untrained(manifest, directory);
  const auto weights =
      kept ? kept->copied
           : std::make_shared<const io::DequantizedWeights>(manifest.source.directory, manifest.source.config);
  int64_t bytes = 0;
  for (const std::string& name : manifest.base.copied) bytes += copied_bytes(manifest.source, weights->tensor(name));
  return bytes;
}

}  // namespace

double finished_bytes(const RunConfig& run, const Manifest& manifest, const fs::path& directory) {
  int64_t bytes = 0;
  const auto add = [&](const TensorInfo& tensor) {
    bytes += tensor.whole().size() * io::dtype_bytes(exported_dtype(manifest.source, tensor.name));
  };
  std::ranges::for_each(manifest.tensors, add);
  if (manifest.adapter_config.empty() || run.merge_lora) {
    std::ranges::for_each(manifest.base.tensors, add);
    bytes += all_copied_bytes(manifest, directory);
  }
  return static_cast<double>(bytes);
}

std::optional<std::string> try_room(const fs::path& directory, int64_t own_bytes, const cluster::Communicator& ranks) {
  std::string name = io::temporary_beside(room_name);
  ranks.broadcast(trying, name);
  const fs::path trial = directory / name;
  std::string obstacle;
  std::array unreserved{0.0};
  // No rank's work throws, so all have closed their files before rank 0 deletes them.
  cluster::agree_patiently(ranks, trying, [&] {
    try {
      fs::create_directory(trial);
      unreserved[0] = static_cast<double>(reserve(trial / str(ranks.rank()), own_bytes));
    } catch (const std::system_error& error) {
      obstacle = str(cluster::this_rank(), ": ", error.code().message());
      if (error.code().value() == ENOENT) obstacle += " (all ranks must share output_dir)";
    }
  });
  ranks.sum(trying, unreserved);
  cluster::agree_patiently(ranks, trying, [&] {
    if (!ranks.is_root()) return;
    const std::optional<double> free = unreserved[0] > 0 ? free_bytes(directory) : std::nullopt;
    if (free && *free < unreserved[0]) obstacle = str("No space: ", format_bytes(*free), " are free");
    remove_quietly(trial);
  });
  for (const std::string& found : ranks.all_gather(trying, obstacle)) {
    if (!found.empty()) return found;
  }
  return std::nullopt;
}

void warn_of_later_saves(const RunConfig& run, const fs::path& directory, const LaterSaves& later) {
  const Cadence cadence = saving_cadence(run);
  int64_t saves = cadence.interval > 0 ? (later.steps - 1) / cadence.interval + 1 : 1;
  if (cadence.by_epoch)
    saves = std::llround(std::min(std::ceil(run.num_train_epochs), static_cast<double>(later.steps)));
  const int64_t present = run.add_version ? 0 : later.present;
  const int64_t kept = std::min(saves, std::max<int64_t>(0, run.save_total_limit - present));
  const double passing = saves > kept ? later.checkpoint_bytes : 0;  // written before one is pruned
  const double needed = static_cast<double>(kept) * later.checkpoint_bytes + std::max(passing, later.final_bytes);

  std::error_code error;
  fs::path existing = fs::absolute(directory, error);
  while (!fs::exists(existing, error) && existing.has_relative_path()) existing = existing.parent_path();
  const std::optional<double> free = free_bytes(existing);
  if (!free || *free >= needed) return;
  log::warn("the checkpoints and the model will need ", format_bytes(needed), ", and output_dir has ",
            format_bytes(*free), " free; make room, or lower save_total_limit");
}

}  // namespace longhaul::checkpoint
