#pragma once

#include <filesystem>
#include <functional>
#include <string>

namespace longhaul::io {

// Downloads what training needs of `model` into the Hugging Face cache, and returns the directory that find_model will
// give. A model that is already whole on this machine costs no request. Refuses one that is unknown, gated or without
// safetensors; any other failure, such as a hub out of reach, is not an InputError. `check` gets the path of
// config.json before any weights are downloaded, and may throw. `model` may also be a PEFT adapter, which comes without
// its base.
using CheckConfig = std::function<void(const std::filesystem::path&)>;
std::filesystem::path fetch_model(const std::string& model, bool with_weights, const CheckConfig& check);

}  // namespace longhaul::io
