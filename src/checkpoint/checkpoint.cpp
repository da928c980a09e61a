#include "longhaul/checkpoint/checkpoint.hpp"

#include <algorithm>
#include <list>
#include <mutex>

#include "longhaul/base/hash.hpp"
#include "longhaul/base/progress.hpp"
#include "longhaul/cluster/agree.hpp"
#include "longhaul/io/hdf5.hpp"

#include "checkpoint/manifest.hpp"

namespace longhaul::checkpoint {
namespace {

namespace fs = std::filesystem;

// The few files that were read last, kept open.
class OpenFiles {
 public:
  io::Hdf5Dataset dataset(const fs::path& file, const std::string& name) {
    const std::scoped_lock lock(mutex_);
    const auto found = std::ranges::find(recent_, file, &Entry::first);
    if (found != recent_.end()) {
      recent_.splice(recent_.begin(), recent_, found);
    } else {
      if (recent_.size() == limit) recent_.pop_back();
      recent_.emplace_front(file, file);
    }
    return recent_.front().second.dataset(name);
  }

 private:
  using Entry = std::pair<fs::path, io::Hdf5Reader>;
  static constexpr size_t limit = 16;

  std::mutex mutex_;
  std::list<Entry> recent_;
};

}  // namespace

struct Checkpoint::Files {
  Files(fs::path place, Contents stored) : directory(std::move(place)), contents(std::move(stored)) {
    const std::vector<TensorInfo>& tensors = contents.manifest.tensors;
    for (size_t index = 0; index < tensors.size(); ++index) index_of[tensors[index].name] = index;
  }

  fs::path directory;
  Contents contents;
  std::function<void(const std::string&, const Box&, float*)> read_unsaved;
  std::map<std::string, size_t> index_of;
  OpenFiles open;
};

Checkpoint::Checkpoint(const fs::path& directory)
    : files_(std::make_unique<Files>(directory, read_contents(directory))) {}

Checkpoint::Checkpoint(const fs::path& directory, const std::string& manifest_text)
    : files_(std::make_unique<Files>(directory, parse_manifest(directory, manifest_text))) {}

Checkpoint::Checkpoint(Manifest manifest, std::function<void(const std::string&, const Box&, float*)> read_weights)
    : files_(std::make_unique<Files>("", Contents{.manifest = std::move(manifest)})) {
  files_->contents.manifest.has_optimizer = false;
  files_->read_unsaved = std::move(read_weights);
}

Checkpoint::~Checkpoint() = default;

const fs::path& Checkpoint::directory() const { return files_->directory; }

const Manifest& Checkpoint::manifest() const { return files_->contents.manifest; }

void Checkpoint::read(const std::string& name, Slot slot, const Box& box, float* out) const {
  if (slot != Slot::weight && !manifest().has_optimizer) {
    refuse(directory().string(), " holds weights only (save_only_model), so training cannot go on from it");
  }
  const auto found = files_->index_of.find(name);
  if (found == files_->index_of.end()) refuse(directory().string(), " has no ", name, "; is it of another model?");
  const TensorInfo& tensor = manifest().tensors[found->second];
  if (box.size() != 0 && intersect(box, tensor.whole()) != box) {
    refuse(name, " in ", directory().string(), " has shape [", join(tensor.shape), "]; is it of another model?");
  }
  if (files_->read_unsaved) return files_->read_unsaved(name, box, out);

  for (const auto& [file, stored] : files_->contents.regions[found->second][static_cast<size_t>(slot)]) {
    const Box part = intersect(box, stored);
    if (part.size() == 0) continue;
    files_->open.dataset(directory() / files_->contents.files.at(file).name, dataset_name(name, slot, stored))
        .read({part.row - stored.row, part.rows, part.column - stored.column, part.columns},
              out + (part.row - box.row) * box.columns + (part.column - box.column), box.columns);
  }
}

void Checkpoint::check_sizes(int share, int shares) const {
  const std::vector<StoredFile>& files = files_->contents.files;
  for (size_t index = share; index < files.size(); index += shares) check_size(directory(), files[index]);
}

void Checkpoint::verify(int share, int shares) const {
  check_sizes(share, shares);
  const std::vector<StoredFile>& files = files_->contents.files;
  int64_t own_bytes = 0;
  for (size_t index = share; index < files.size(); index += shares) own_bytes += files[index].bytes;
  log::Progress progress("checking the checkpoint", log::Progress::kBytes, own_bytes);
  for (size_t index = share; index < files.size(); index += shares) {
    cluster::throw_if_stopping();
    std::string digest;
    try {
      digest = hash_file(directory() / files[index].name);
      progress.add(files[index].bytes);
    } catch (const std::system_error& error) {
      report_unreadable(directory(), error);
    }
    if (digest != files[index].digest) report_damage(directory(), files[index].name + " does not match its digest");
  }
}

int64_t Checkpoint::bytes() const {
  int64_t total = 0;
  for (const StoredFile& file : files_->contents.files) total += file.bytes;
  return total;
}

}  // namespace longhaul::checkpoint
