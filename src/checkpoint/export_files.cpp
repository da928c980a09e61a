#include "checkpoint/export_files.hpp"

#include <iomanip>

#include "longhaul/base/text.hpp"
#include "longhaul/checkpoint/export.hpp"

#include "base/json.hpp"

namespace longhaul::checkpoint {
namespace {

std::vector<ExportedTensor> exported_tensors(const TensorInfo& tensor, const ModelSource& source) {
  const auto found = source.arrangements.find(tensor.name);
  const Arrangement* arrangement = found != source.arrangements.end() ? &found->second : nullptr;
  std::vector<Arrangement::Stored> stored{{.info = tensor, .box = tensor.whole()}};
  if (arrangement != nullptr) stored = arrangement->stored_tensors(tensor);
  std::vector<ExportedTensor> exported;
  exported.reserve(stored.size());
  for (const auto& [info, box] : stored) {
    exported.push_back({.written = {.info = {stored_name(source, info.name), info.shape},
                                    .dtype = exported_dtype(source, tensor.name)},
                        .source = &tensor,
                        .box = box,
                        .arrangement = arrangement});
  }
  return exported;
}

}  // namespace

int64_t copied_bytes(const ModelSource& source, const io::EncodedTensor& copied) {
  return copied.is_quantized() ? copied.info.whole().size() * io::dtype_bytes(source.dtype)
                               : copied.values().end - copied.values().begin;
}

std::vector<ExportFile> plan_files(const std::vector<TensorInfo>& tensors, const ModelSource& source,
                                   const std::vector<const io::EncodedTensor*>& copied, int64_t max_shard_size) {
  std::vector<ExportFile> files{{.name = "model.safetensors"}};
  const auto file_for = [&](int64_t bytes) -> ExportFile& {
    if (files.back().bytes > 0 && files.back().bytes + bytes > max_shard_size) files.emplace_back();
    files.back().bytes += bytes;
    return files.back();
  };
  for (const TensorInfo& tensor : tensors) {
    for (const ExportedTensor& exported : exported_tensors(tensor, source)) {
      file_for(exported.box.size() * io::dtype_bytes(exported.written.dtype)).tensors.push_back(exported);
    }
  }
  // Without quantization_config, nothing could read a copied tensor's scales.
  for (const io::EncodedTensor* tensor : copied) {
    ExportFile& file = file_for(copied_bytes(source, *tensor));
    if (tensor->is_quantized()) {
      const int64_t columns = tensor->info.shape.back();
      file.tensors.push_back({.written = {.info = tensor->info, .dtype = source.dtype},
                              .box = {.rows = tensor->info.whole().size() / columns, .columns = columns}});
    } else {
      file.copied.push_back(tensor->values());
    }
  }
  for (size_t index = 0; files.size() > 1 && index < files.size(); ++index) {
    files[index].name =
        str("model-", std::setfill('0'), std::setw(5), index + 1, "-of-", std::setw(5), files.size(), ".safetensors");
  }
  return files;
}

std::string index_text(const std::vector<ExportFile>& files) {
  int64_t total = 0;
  std::vector<JsonMember> places;
  for (const ExportFile& file : files) {
    total += file.bytes;
    for (const ExportedTensor& tensor : file.tensors) places.emplace_back(tensor.written.info.name, file.name);
    for (const io::StoredTensor& tensor : file.copied) places.emplace_back(tensor.info.name, file.name);
  }
  return Json{{"metadata", {{"total_size", total}}}, {"weight_map", json_object_of(places)}}.dump(2) + '\n';
}

}  // namespace longhaul::checkpoint
