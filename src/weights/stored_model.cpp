#include "weights/stored_model.hpp"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <utility>

#include "longhaul/arch/stage_params.hpp"
#include "longhaul/arch/weight_formats.hpp"
#include "longhaul/base/error.hpp"
#include "longhaul/base/log.hpp"

namespace longhaul::weights {
namespace {

bool is_mxfp4(const io::EncodedTensor& tensor) { return tensor.format == io::EncodedTensor::Format::mxfp4; }

std::vector<int64_t> dequantized_shape(const io::EncodedTensor& tensor) {
  std::vector<int64_t> shape = tensor.info.shape;
  if (is_mxfp4(tensor)) std::swap(shape[1], shape[2]);
  return shape;
}

std::vector<float> middle_row(const Box& whole, const std::function<void(const Box&, float*)>& read) {
  std::vector<float> values(whole.columns);
  read({whole.rows / 2, 1, 0, whole.columns}, values.data());
  return values;
}

}  // namespace

StoredModel::StoredModel(const std::filesystem::path& directory, const ModelSpec& model)
    : files_(directory, model.json), where_(directory) {
  for (const TensorInfo& tensor : model_tensors(model)) wanted_.emplace(tensor.name, tensor);
  for (const io::EncodedTensor& tensor : files_.tensors()) add(tensor, model.stored);
  if (model.tied_embeddings) tie(model.embedding.table.weight().name, model.head.table.weight().name);
  for (const std::vector<Arrangements>& choices : model.stored.arrangements) {
    const Arrangements& chosen = choose(choices);
    arrangements_.insert(chosen.begin(), chosen.end());
  }
  check(model);
}

void StoredModel::read(const std::string& name, const Box& box, float* out) const {
  if (const TensorInfo* copied = copied_tensor(name))
    return files_.read(copied->name, copied->whole().columns, box, out);
  const auto read_stored = [&](const std::string& own, int64_t columns, const Box& part, float* to) {
    files_.read(stored_.at(own)->info.name, columns, part, to);
  };
  arrange(name, box, read_stored, out);
}

WeightFormat StoredModel::format_of(const std::string& name) const {
  const auto arranged = arrangements_.find(name);
  const bool is_transposed = arranged != arrangements_.end() && arranged->second.is_transposed;
  WeightFormat format{.encoding = WeightFormat::Encoding::fp8};
  for (const auto& [info, box] : stored_tensors(wanted_.at(name))) {
    const io::EncodedTensor& stored = *stored_.at(info.name);
    if (is_mxfp4(stored)) return kMxfp4Format;
    if (!stored.is_quantized() || stored.values().code != "F8_E4M3") return {};
    format.block = std::gcd(format.block, is_transposed ? stored.block_rows : stored.block_columns);
  }
  return format;
}

CodedBox StoredModel::read_coded(const std::string& name, const Box& box) const {
  const auto read_each = [&](auto read_stored) {
    std::vector<float> values(box.size());
    const auto read_own = [&](const std::string& own, int64_t, const Box& part, float* to) {
      (files_.*read_stored)(stored_.at(own)->info.name, part, to);
    };
    arrange(name, box, read_own, values.data());
    return values;
  };
  const std::vector<float> codes = read_each(&io::DequantizedWeights::read_codes);
  return {.codes = {codes.begin(), codes.end()}, .scales = read_each(&io::DequantizedWeights::read_each_scale)};
}

void StoredModel::arrange(const std::string& name, const Box& box, const Arrangement::ReadStored& read_stored,
                          float* out) const {
  const TensorInfo& tensor = wanted_.at(name);
  const auto found = arrangements_.find(name);
  if (found == arrangements_.end()) return read_stored(name, tensor.whole().columns, box, out);
  Arrangement arrangement = found->second;
  const auto fused = stored_.find(arrangement.names.front());
  if (fused != stored_.end() && is_mxfp4(*fused->second)) arrangement.is_transposed = false;
  arrangement.read(tensor, box, read_stored, out);
}

const TensorInfo* StoredModel::copied_tensor(const std::string& name) const {
  const auto found = copied_by_name_.find(name);
  return found != copied_by_name_.end() ? found->second : nullptr;
}

std::vector<float> StoredModel::sample(const std::string& name) const {
  return middle_row(wanted_.at(name).whole(), [&](const Box& box, float* out) { read(name, box, out); });
}

std::string StoredModel::code_of(const std::string& name) const {
  if (!wanted_.contains(name)) return "";
  const io::EncodedTensor& first = *stored_.at(stored_tensors(wanted_.at(name)).front().info.name);
  return first.is_quantized() ? "" : first.values().code;
}

void StoredModel::add(const io::EncodedTensor& tensor, const StoredForm& form) {
  const std::string &own = tensor.info.name, name = form.loaded_name(own);
  if (form.is_copied(name) && !wanted_.contains(name) && !is_mxfp4(tensor)) {
    copied_by_name_.emplace(name, &tensor.info);
    return copied_.push_back(own);
  }
  if (StoredForm::is_derived(name)) return;
  if (const auto* spelling = form.spelling_of(own)) spellings_[spelling->loaded] = spelling->stored;
  if (const auto [earlier, is_new] = stored_.emplace(name, &tensor); !is_new) {
    refuse(where_, ": the weights have both ", earlier->second->info.name, " and ", own, ", which are one tensor");
  }
}

// A tied table may be stored under either name, or both.
void StoredModel::tie(const std::string& embedding, const std::string& head) {
  if (!stored_.contains(head)) return;
  const auto sample_of = [&](const TensorInfo& table) {
    return middle_row(table.whole(),
                      [&](const Box& box, float* out) { files_.read(table.name, box.columns, box, out); });
  };
  if (const auto [other, is_new] = stored_.emplace(embedding, stored_.at(head)); !is_new) {
    const TensorInfo &first = other->second->info, &second = stored_.at(head)->info;
    if (first.shape != second.shape || first.shape.size() != 2 || sample_of(first) != sample_of(second)) {
      refuse(where_, ": config.json has tie_word_embeddings, but ", head, " differs from ", embedding,
             "; set it to false");
    }
  }
  stored_.erase(head);
}

// The one that most names and shapes agree with. A layer's tensors decide together: where gate and up are square, their
// shape does not tell whether they are transposed, but that of down then does.
const Arrangements& StoredModel::choose(const std::vector<Arrangements>& choices) const {
  const auto agreement = [&](const Arrangements& choice) {
    int count = 0;
    for (const auto& [name, arrangement] : choice) {
      const TensorInfo first = arrangement.stored_tensors(wanted_.at(name)).front().info;
      const auto found = stored_.find(first.name);
      if (found != stored_.end()) count += dequantized_shape(*found->second) == first.shape ? 2 : 1;
    }
    return count;
  };
  return *std::ranges::max_element(choices, {}, agreement);
}

void StoredModel::check(const ModelSpec& model) const {
  auto left = stored_;
  for (const TensorInfo& tensor : model_tensors(model)) {
    const auto arranged = arrangements_.find(tensor.name);
    for (const auto& [wanted, box] : stored_tensors(tensor)) {
      const auto found = left.extract(wanted.name);
      if (found.empty()) refuse(where_, ": the weights lack ", wanted.name, ", which config.json calls for");
      const io::EncodedTensor& stored = *found.mapped();
      if (dequantized_shape(stored) != wanted.shape) {
        refuse(where_, ": ", stored.info.name, " has shape [", join(dequantized_shape(stored)),
               "], but config.json calls for [", join(wanted.shape), "]");
      }
      if (is_mxfp4(stored) && (arranged == arrangements_.end() || !arranged->second.is_transposed)) {
        refuse(where_, ": ", stored.info.name, " is in MXFP4, which a ", model.family, " model is not published in");
      }
    }
  }
  const std::string& layers = model.stored.layers;
  for (const auto& [name, tensor] : left) {
    if (name.starts_with(layers) && std::strtoll(&name[layers.size()], nullptr, 10) >= model.layers()) continue;
    refuse(where_, ": the weights have ", tensor->info.name, ", which is no part of a ", model.family,
           " model with this config.json");
  }
  if (left.empty()) return;
  log::warn(where_, " holds more layers than config.json's ", model.layers(), "; they are left out");
}

std::vector<Arrangement::Stored> StoredModel::stored_tensors(const TensorInfo& tensor) const {
  const auto found = arrangements_.find(tensor.name);
  if (found != arrangements_.end()) return found->second.stored_tensors(tensor);
  return {{.info = tensor, .box = tensor.whole()}};
}

}  // namespace longhaul::weights
