#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "longhaul/checkpoint/checkpoint.hpp"

namespace longhaul::train {

// A model's or an adapter's directory as the checkpoint that it could have been exported from, so that it can be merged
// or converted. `base` replaces the one that an adapter names. The frozen weights' digest is that of `witness`, a
// checkpoint of the same run, if there is one.
std::unique_ptr<checkpoint::Checkpoint> as_checkpoint(const std::filesystem::path& directory,
                                                      const std::optional<std::string>& base,
                                                      const std::optional<checkpoint::Manifest>& witness);

}  // namespace longhaul::train
