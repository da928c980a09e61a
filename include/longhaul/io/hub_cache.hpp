#pragma once

#include <filesystem>
#include <string>

namespace longhaul::io {

// The directory of `model`: itself, or an id's snapshot in the Hugging Face or ModelScope cache. Never uses the
// network. Refuses a model that is not there, saying how to fetch it.
std::filesystem::path find_model(const std::string& model);

}  // namespace longhaul::io
