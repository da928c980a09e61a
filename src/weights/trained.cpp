#include "longhaul/weights/trained.hpp"

#include <map>
#include <set>
#include <string>

#include "longhaul/arch/stage_params.hpp"
#include "longhaul/base/error.hpp"
#include "longhaul/weights/packing.hpp"

#include "weights/held_formats.hpp"

namespace longhaul::weights {
namespace {

// Empty for random weights.
std::string digest_in(const std::string& fingerprint) {
  constexpr std::string_view kLabel = ", weights ";
  const size_t label = fingerprint.find(kLabel);
  if (label == std::string::npos) return "";
  const size_t begin = label + kLabel.size();
  return fingerprint.substr(begin, fingerprint.find(',', begin) - begin);
}

}  // namespace

checkpoint::ReadTensor read_by_name(const Source& source, const ModelSpec& model, const Tuning& tuning) {
  std::map<std::string, Part> parts;
  for (const Part& part : model_parts(model, tuning)) parts[part.tensor.name] = part;
  return [read = source.read, parts](const std::string& name, const Box& box, float* out) {
    read(parts.at(name), checkpoint::Slot::weight, box, out);
  };
}

Source whole_model_source(const std::shared_ptr<const checkpoint::Checkpoint>& checkpoint,
                          const checkpoint::Untrained& untrained) {
  const checkpoint::Manifest& manifest = checkpoint->manifest();
  const StoredForm form = describe_model(manifest.source.config, "the checkpoint's config.json").stored;
  std::set<std::string> frozen;
  for (const TensorInfo& tensor : manifest.base.tensors) frozen.insert(tensor.name);
  std::map<std::string, std::string> copied;  // by their names once loaded
  for (const std::string& name : manifest.base.copied) copied[form.loaded_name(name)] = name;
  return {.read = [=](const Part& part, checkpoint::Slot slot, const Box& box, float* out) {
    const std::string& name = part.tensor.name;
    if (frozen.contains(name)) return untrained.frozen(name, box, out);
    if (!copied.contains(name)) return checkpoint->read(name, slot, box, out);
    untrained.copied->read(copied.at(name), part.tensor.whole().columns, box, out);
  }};
}

InitialWeights weights_of(const Source& trained, const ModelSpec& model) {
  const WeightFormats formats = held_formats(model, nullptr);
  return {.source = quantized_source(trained, formats), .formats = formats};
}

void check_base(const checkpoint::Manifest& manifest, const std::filesystem::path& directory) {
  const std::string begun = digest_in(manifest.defining_keys.at("model"));
  if (begun.empty()) return;
  const RunConfig plain = default_config();
  if (digest_in(open_base_weights(directory, load_model_spec(directory, plain), plain).fingerprint) == begun) return;
  refuse("model: the weights in ", directory.string(), " are not those that the run was trained on. The run's were ",
         manifest.base.model, "; give that model, or a copy of it, with --model");
}

}  // namespace longhaul::weights
