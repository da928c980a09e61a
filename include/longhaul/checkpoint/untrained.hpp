#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "longhaul/checkpoint/adapter.hpp"
#include "longhaul/checkpoint/checkpoint.hpp"
#include "longhaul/io/dequantized_weights.hpp"

// The tensors of an export that no checkpoint holds. Where these are only towers and buffers, one file beside the
// checkpoints has them, so that the run can be exported without its base model.
namespace longhaul::checkpoint {

struct Untrained {
  ReadTensor frozen;                                     // of FrozenBase::tensors
  std::shared_ptr<const io::DequantizedWeights> copied;  // has FrozenBase::copied
};

inline bool has_untrained(const Manifest& manifest) {
  return !manifest.base.tensors.empty() || !manifest.base.copied.empty();
}

// A tensor's name as the model's files spell it.
std::string stored_name(const ModelSource& source, const std::string& name);

// Writes that file into `directory`, from the model's files. A resumed run gives the directory of its checkpoint as
// `earlier`, and shares the file there if it can.
void keep_untrained(const Manifest& manifest, const std::filesystem::path& directory,
                    const std::optional<std::filesystem::path>& earlier);

// Nothing if `directory` has no such file for this run.
std::optional<Untrained> open_kept_untrained(const Manifest& manifest, const std::filesystem::path& directory);

}  // namespace longhaul::checkpoint
