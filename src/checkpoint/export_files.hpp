#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "longhaul/checkpoint/untrained.hpp"
#include "longhaul/io/safetensors_writer.hpp"

// Which tensor of an export lies in which file.
namespace longhaul::checkpoint {

// A tensor of a file, and the box of a tensor of the run that has its values.
struct ExportedTensor {
  io::WrittenTensor written;
  const TensorInfo* source = nullptr;  // null for a copied tensor that is dequantized; the box is then its own
  Box box;
  const Arrangement* arrangement = nullptr;  // if it has one
};

struct ExportFile {
  std::string name;
  std::vector<ExportedTensor> tensors;
  std::vector<io::StoredTensor> copied;
  int64_t bytes = 0;
};

// In the model's order, and in the form of the source's files. A tensor above the limit gets a file to itself. The
// result points into `tensors` and `source`.
std::vector<ExportFile> plan_files(const std::vector<TensorInfo>& tensors, const ModelSource& source,
                                   const std::vector<const io::EncodedTensor*>& copied, int64_t max_shard_size);

// What a copied tensor takes in an export. A quantized one is dequantized.
int64_t copied_bytes(const ModelSource& source, const io::EncodedTensor& copied);

std::string index_text(const std::vector<ExportFile>& files);

}  // namespace longhaul::checkpoint
