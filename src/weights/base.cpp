// The weights of a model as it is published.
#include <algorithm>
#include <functional>
#include <memory>

#include "longhaul/arch/stage_params.hpp"
#include "longhaul/arch/weight_formats.hpp"
#include "longhaul/base/error.hpp"
#include "longhaul/base/hash.hpp"
#include "longhaul/base/text.hpp"
#include "longhaul/io/safetensors_writer.hpp"
#include "longhaul/weights/initial.hpp"

#include "weights/held_formats.hpp"
#include "weights/new_tokens.hpp"
#include "weights/stored_model.hpp"
#include "weights/stored_tower.hpp"

namespace longhaul::weights {
namespace {

std::string exportable(const std::string& dtype) {
  return dtype == "float32" || dtype == "float16" || dtype == "float64" ? dtype : "bfloat16";
}

InitialWeights open_stored_weights(const std::filesystem::path& directory, const ModelSpec& model) {
  const auto stored = std::make_shared<const StoredModel>(directory, before_growing(model));
  Hasher hasher;
  for (const TensorInfo& tensor : model.telling_tensors()) {
    const std::vector<float> sample = stored->sample(tensor.name);
    hasher.bytes(sample.data(), sample.size() * sizeof(float));
  }
  const auto read = [stored](const Part& part, checkpoint::Slot, const Box& box, float* out) {
    stored->read(part.tensor.name, box, out);
  };
  const auto open_coded = [stored](const Part& part, int64_t) -> ReadCoded {
    return std::bind_front(&StoredModel::read_coded, stored, part.tensor.name);
  };
  std::set<std::string> float32_tensors;
  const bool is_narrow = io::dtype_bytes(exportable(stored->dtype())) == 2;
  for (const Part& part : model_parts(model)) {
    const std::string& name = part.tensor.name;
    if ((is_narrow || part.keeps_float32) && stored->is_float32(name)) float32_tensors.insert(name);
  }
  const std::string flaw = model.tower ? flaw_of_tower(*stored, *model.tower) : "";
  if (!flaw.empty() && model.tower->trains()) refuse(directory.string(), ": ", flaw);
  return {.source = with_grown_tables({.read = read, .open_coded = open_coded}, model),
          .dtype = exportable(stored->dtype()),
          .fingerprint = str(model.signature(), ", weights ", hasher.hex().substr(0, 8)),
          .spellings = stored->spellings(),
          .float32_tensors = std::move(float32_tensors),
          .arrangements = stored->arrangements(),
          .copied = stored->copied(),
          .tower_flaw = flaw,
          .tower_fingerprint = model.tower && flaw.empty() ? fingerprint_of_tower(*stored, model) : "",
          .formats = held_formats(model, stored.get())};
}

// They are exported as the family is published.
InitialWeights random_weights(const ModelSpec& model, int64_t seed) {
  InitialWeights weights{.source = random_source(seed, model.initializer_range),
                         .dtype = exportable(model.dtype),
                         .fingerprint = model.signature(),
                         .formats = held_formats(model, nullptr)};
  for (const std::vector<Arrangements>& choices : model.stored.arrangements) {
    weights.arrangements.insert(choices.front().begin(), choices.front().end());
  }
  return weights;
}

}  // namespace

void InitialWeights::drop_flawed_tower(ModelSpec& model) const {
  if (tower_flaw.empty()) return;
  model.tower.reset();
  model.lack_of_tower = "the model's tower cannot be used: " + tower_flaw;
}

InitialWeights open_base_weights(const std::filesystem::path& directory, const ModelSpec& model, const RunConfig& run) {
  ModelSpec stored = model;
  const Tuning tuning = tuning_of(run, model);
  if (unties_embeddings(tuning, model)) {
    stored.tied_embeddings = load_model_spec(directory, default_config()).tied_embeddings;
  }
  InitialWeights weights =
      run.model_init == "random" ? random_weights(model, run.seed) : open_stored_weights(directory, stored);
  for (const Part& part : model_parts(model)) {
    const bool is_new = tuning.trains(part) || run.model_init == "random";
    if (part.keeps_float32 && is_new) weights.float32_tensors.insert(part.tensor.name);
  }
  if (const auto made = std::ranges::find_if(weights.formats, is_made_on_loading, &WeightFormats::value_type::second);
      made != weights.formats.end()) {
    weights.source = quantized_source(weights.source, weights.formats);
    weights.fingerprint += str(", in ", made->second.encoding == WeightFormat::Encoding::nf4 ? "NF4" : "FP4",
                               made->second.quantizes_scales ? " with 8-bit scales" : "");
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
