#include "longhaul/checkpoint/export.hpp"

#include <algorithm>
#include <set>

#include "longhaul/arch/model_spec.hpp"
#include "longhaul/base/progress.hpp"
#include "longhaul/checkpoint/recorded_keys.hpp"
#include "longhaul/checkpoint/weights_digest.hpp"
#include "longhaul/cluster/agree.hpp"
#include "longhaul/io/files.hpp"
#include "longhaul/io/safetensors_writer.hpp"

#include "checkpoint/export_files.hpp"
#include "checkpoint/final_model.hpp"
#include "checkpoint/folders.hpp"
#include "checkpoint/model_files.hpp"

namespace longhaul::checkpoint {
namespace {

namespace fs = std::filesystem;

constexpr int64_t piece_values = 1 << 19;  // small, since a launch exports beside all that it trained with

// One process's files of an export.
class ShareWriter {
 public:
  ShareWriter(const Checkpoint& checkpoint, const std::optional<std::string>& dtype, const Untrained& untrained,
              PeftForm form = PeftForm::until_0_18)
      : checkpoint_(checkpoint),
        manifest_(checkpoint.manifest()),
        source_(manifest_.source),
        untrained_(untrained),
        form_(form),
        tuning_(has_adapters() ? parse_adapter_config(manifest_.adapter_config, checkpoint.directory()).tuning
                               : Tuning()),
        merge_(tuning_, all_tensors(),
               [this](const std::string& name, const Box& box, float* out) { read_trained(name, box, out); }) {
    source_.dtype = dtype.value_or(source_.dtype);
    for (const TensorInfo& tensor : manifest_.base.tensors) frozen_.insert(tensor.name);
  }

  // Returns this share's term of the frozen weights' digest.
  WeightsDigest write(const fs::path& directory, int64_t max_shard_size, int share, int shares) {
    const std::vector<TensorInfo> tensors = model_tensors();
    const std::vector<ExportFile> shards =
        is_adapter() ? std::vector<ExportFile>() : plan_files(tensors, source_, copied_tensors(), max_shard_size);
    fs::create_directory(directory);
    int64_t values = 0;
    for (size_t index = share; index < shards.size(); index += shares) {
      for (const ExportedTensor& tensor : shards[index].tensors) values += tensor.box.size();
    }
    progress_.emplace("exporting", "parameter", values);
    for (size_t index = share; index < shards.size(); index += shares) write_file(shards[index], directory);
    if (share != 0) return digest_;
    if (is_adapter()) write_adapter(directory);
    ModelFiles files = small_files();
    if (shards.size() > 1) files["model.safetensors.index.json"] = index_text(shards);
    write_model_files(directory, files);
    return digest_;
  }

  ModelFiles small_files() const {
    ModelFiles files = exported_model_files(source_, is_untied());
    const std::vector<std::string> new_tokens = new_tokens_of(manifest_.defining_keys);
    add_new_tokens(files, source_, new_tokens);
    set_image_splitting(files, manifest_.defining_keys);
    if (is_adapter()) make_adapter_files(files, source_, adapter_config(), new_tokens);
    if (std::string keys = recorded_keys_text(manifest_.defining_keys, is_adapter()); !keys.empty()) {
      files[kRecordedKeysName] = std::move(keys);
    }
    return files;
  }

  void check(const WeightsDigest& whole) const {
    if (!is_adapter() && !manifest_.base.tensors.empty() && !manifest_.base.digest.empty())
      check_frozen_digest(manifest_.base, whole.hex());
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

  std::vector<const io::EncodedTensor*> copied_tensors() const {
    std::vector<const io::EncodedTensor*> tensors;
    tensors.reserve(manifest_.base.copied.size());
    for (const std::string& name : manifest_.base.copied) tensors.push_back(&untrained_.copied->tensor(name));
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

  // Where the files have an expert's values in another order, a piece is one whole expert.
  void write_tensor(const ExportedTensor& tensor, io::SafetensorsWriter& writer) {
    const Box& box = tensor.box;
    const bool reorders = tensor.arrangement != nullptr && tensor.arrangement->reorders();
    const int64_t piece_rows = reorders ? box.rows / tensor.arrangement->experts
                                        : std::max<int64_t>(1, piece_values / std::max<int64_t>(1, box.columns));
    std::vector<float> values;
    for (int64_t row = box.row; row < box.row + box.rows; row += piece_rows) {
      const Box piece = intersect(box, {row, piece_rows, 0, box.columns});
      values.resize(piece.size());
      if (tensor.source != nullptr) {
        read(*tensor.source, piece, values.data());
      } else {
        untrained_.copied->read(tensor.written.info.name, box.columns, piece, values.data());
      }
      if (reorders) values = tensor.arrangement->in_stored_order(values, box.columns);
      writer.append(values);
      progress_->add(piece.size());
    }
  }

  std::string adapter_config() const {
    if (form_ == PeftForm::until_0_18) return manifest_.adapter_config;
    AdapterConfig config = parse_adapter_config(manifest_.adapter_config, checkpoint_.directory());
    config.form = form_;
    return to_json(config);
  }

  // By their own names.
  std::map<std::string, ExpertTensor> tensors_of_experts() const {
    std::map<std::string, ExpertTensor> tensors;
    if (tuning_.target_parameters.empty() && tuning_.modules_to_save.empty()) return tensors;
    for (const BlockSpec& block : describe_model(source_.config, "the checkpoint's config.json").blocks) {
      const auto* experts = block.find<ExpertsSpec>();
      if (experts == nullptr) continue;
      for (const ExpertTensor& tensor : expert_tensors(*experts, tuning_, form_)) tensors[tensor.own.name] = tensor;
    }
    return tensors;
  }

  void write_adapter(const fs::path& directory) {
    const std::map<std::string, ExpertTensor> of_experts = tensors_of_experts();
    std::vector<io::WrittenTensor> written;
    written.reserve(manifest_.tensors.size());
    for (const TensorInfo& tensor : manifest_.tensors) {
      const TensorInfo& stored = of_experts.contains(tensor.name) ? of_experts.at(tensor.name).stored : tensor;
      written.push_back(
          {.info = {kAdapterPrefix + stored.name, stored.shape}, .dtype = exported_dtype(source_, tensor.name)});
    }
    io::SafetensorsWriter writer(directory / kAdapterWeightsName, written);
    for (const TensorInfo& tensor : manifest_.tensors) {
      if (!of_experts.contains(tensor.name)) {
        write_tensor({.source = &tensor, .box = tensor.whole()}, writer);
        continue;
      }
      of_experts.at(tensor.name)
          .write([&](const Box& box, float* out) { read(tensor, box, out); },
                 [&](std::span<const float> values) { writer.append(values); });
    }
    writer.finish();
  }

  void write_file(const ExportFile& file, const fs::path& directory) {
    std::vector<io::WrittenTensor> written;
    written.reserve(file.tensors.size());
    for (const ExportedTensor& tensor : file.tensors) written.push_back(tensor.written);
    io::SafetensorsWriter writer(directory / file.name, written, file.copied);
    for (const ExportedTensor& tensor : file.tensors) write_tensor(tensor, writer);
    writer.finish();
  }

  const Checkpoint& checkpoint_;
  const Manifest& manifest_;
  ModelSource source_;
  const Untrained& untrained_;
  PeftForm form_;
  Tuning tuning_;
  AdapterMerge merge_;
  std::set<std::string> frozen_;
  WeightsDigest digest_;
  std::optional<log::Progress> progress_;
};

// Through links, and without a trailing slash, so that it has a name and a parent to rename in.
fs::path destination(const fs::path& to) {
  const fs::path resolved = fs::weakly_canonical(fs::absolute(to));
  return resolved.has_filename() ? resolved : resolved.parent_path();
}

}  // namespace

void export_model(const Checkpoint& checkpoint, const fs::path& to, int64_t max_shard_size,
                  const std::optional<std::string>& dtype, const Untrained& untrained, PeftForm form) {
  ShareWriter writer(checkpoint, dtype, untrained, form);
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

void export_without_weights(const Checkpoint& checkpoint, const fs::path& to) {
  write_model_files(to, ShareWriter(checkpoint, std::nullopt, {}).small_files());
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
