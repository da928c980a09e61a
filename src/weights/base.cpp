// The weights of a model as it is published.
#include <cstdlib>
#include <map>
#include <memory>

#include "longhaul/arch/stage_params.hpp"
#include "longhaul/base/hash.hpp"
#include "longhaul/base/log.hpp"
#include "longhaul/io/model_weights.hpp"
#include "longhaul/io/safetensors_writer.hpp"
#include "longhaul/weights/initial.hpp"

namespace longhaul::weights {
namespace {

std::string exportable(const std::string& dtype) {
  return dtype == "float32" || dtype == "float16" || dtype == "float64" ? dtype : "bfloat16";
}

// A model's files, by the names that its tensors have in the ModelSpec.
class StoredModel {
 public:
  // Refuses weights that do not match the config.
  StoredModel(const std::filesystem::path& directory, const ModelSpec& model) : files_(directory), where_(directory) {
    for (const TensorInfo& tensor : files_.tensors()) add(tensor, model.stored);
    if (model.tied_embeddings) tie(model.embedding.table.weight().name, model.head.table.weight().name);
    check(model);
  }

  void read(const std::string& name, const Box& box, float* out) const { files_.read(stored_.at(name).name, box, out); }

  // The middle row of a matrix: enough to tell two trained tensors apart.
  std::vector<float> sample(const std::string& name) const {
    const Box whole = stored_.at(name).whole();
    std::vector<float> values(whole.columns);
    read(name, {whole.rows / 2, 1, 0, whole.columns}, values.data());
    return values;
  }

  std::string dtype() const { return files_.dtype(); }
  bool is_float32(const std::string& name) const { return files_.stored(stored_.at(name).name).code == "F32"; }
  const std::map<std::string, std::string>& spellings() const { return spellings_; }
  const std::vector<std::string>& copied() const { return copied_; }

 private:
  void add(const TensorInfo& tensor, const StoredForm& form) {
    const std::string name = form.loaded_name(tensor.name);
    if (form.is_copied(name)) return copied_.push_back(tensor.name);
    if (StoredForm::is_derived(name)) return;
    if (const auto* spelling = form.spelling_of(tensor.name)) spellings_[spelling->loaded] = spelling->stored;
    if (const auto [earlier, is_new] = stored_.emplace(name, tensor); !is_new) {
      refuse(where_, ": the weights have both ", earlier->second.name, " and ", tensor.name, ", which are one tensor");
    }
  }

  // A tied table may be stored under either name, or both.
  void tie(const std::string& embedding, const std::string& head) {
    if (!stored_.contains(head)) return;
    const std::vector<int64_t>& shape = stored_.at(head).shape;
    if (!stored_.emplace(embedding, stored_.at(head)).second &&
        (stored_.at(embedding).shape != shape || shape.size() != 2 || sample(embedding) != sample(head))) {
      refuse(where_, ": config.json has tie_word_embeddings, but ", head, " differs from ", embedding,
             "; set it to false");
    }
    stored_.erase(head);
  }

  void check(const ModelSpec& model) const {
    std::map<std::string, TensorInfo> left = stored_;
    for (const TensorInfo& wanted : model_tensors(model)) {
      const auto found = left.extract(wanted.name);
      if (found.empty()) refuse(where_, ": the weights lack ", wanted.name, ", which config.json calls for");
      if (found.mapped().shape != wanted.shape) {
        refuse(where_, ": ", found.mapped().name, " has shape [", join(found.mapped().shape),
               "], but config.json calls for [", join(wanted.shape), "]");
      }
    }
    const std::string& layers = model.stored.layers;
    for (const auto& [name, tensor] : left) {
      if (name.starts_with(layers) && std::strtoll(&name[layers.size()], nullptr, 10) >= model.layers()) continue;
      refuse(where_, ": the weights have ", tensor.name, ", which is no part of a ", model.family,
             " model with this config.json");
    }
    if (left.empty()) return;
    log::warn(where_, " holds more layers than config.json's ", model.layers(), "; they are left out");
  }

  io::ModelWeights files_;
  std::string where_;
  std::map<std::string, TensorInfo> stored_;
  std::map<std::string, std::string> spellings_;
  std::vector<std::string> copied_;
};

InitialWeights open_stored_weights(const std::filesystem::path& directory, const ModelSpec& model) {
  const auto stored = std::make_shared<const StoredModel>(directory, model);
  Hasher hasher;
  for (const TensorInfo& tensor : model.telling_tensors()) {
    const std::vector<float> sample = stored->sample(tensor.name);
    hasher.bytes(sample.data(), sample.size() * sizeof(float));
  }
  const auto read = [stored](const Part& part, checkpoint::Slot, const Box& box, float* out) {
    stored->read(part.tensor.name, box, out);
  };
  std::set<std::string> float32_tensors;
  const bool is_narrow = io::dtype_bytes(exportable(stored->dtype())) == 2;
  for (const Part& part : model_parts(model)) {
    const std::string& name = part.tensor.name;
    if ((is_narrow || part.role == TensorRole::rate) && stored->is_float32(name)) float32_tensors.insert(name);
  }
  return {.source = {.read = read},
          .dtype = exportable(stored->dtype()),
          .fingerprint = str(model.signature(), ", weights ", hasher.hex().substr(0, 8)),
          .spellings = stored->spellings(),
          .float32_tensors = std::move(float32_tensors),
          .copied = stored->copied()};
}

}  // namespace

InitialWeights open_base_weights(const std::filesystem::path& directory, const ModelSpec& model, const RunConfig& run) {
  ModelSpec stored = model;
  const Tuning tuning = tuning_of(run, model);
  if (unties_embeddings(tuning, model)) {
    stored.tied_embeddings = load_model_spec(directory, default_config()).tied_embeddings;
  }
  InitialWeights weights = run.model_init == "random"
                               ? InitialWeights{.source = random_source(run.seed, model.initializer_range),
                                                .dtype = exportable(model.dtype),
                                                .fingerprint = model.signature()}
                               : open_stored_weights(directory, stored);
  for (const Part& part : model_parts(model)) {
    const bool is_new = tuning.trains(part) || run.model_init == "random";
    if (part.role == TensorRole::rate && is_new) weights.float32_tensors.insert(part.tensor.name);
  }
  if (!stored.tied_embeddings) return weights;
  weights.source.read = [read = weights.source.read, head = model.head.table.weight(),
                         embedding = model.embedding.table.weight()](Part part, checkpoint::Slot slot, const Box& box,
                                                                     float* out) {
    if (part.tensor.name == head.name) part.tensor.name = embedding.name;
    read(part, slot, box, out);
  };
  return weights;
}

}  // namespace longhaul::weights
