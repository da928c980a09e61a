#pragma once

#include <filesystem>
#include <string_view>

#include "longhaul/arch/model_spec.hpp"
#include "longhaul/base/error.hpp"

// What a teacher and a reference have in common: another key names them, and they read the trained model's tokens.
namespace longhaul::train {

// The readers of models blame the key `model`, or none.
template <class Work>
auto blaming(std::string_view key, const Work& work) try {
  return work();
} catch (const InputError& error) {
  constexpr std::string_view kOtherKey = "model: ";
  const std::string_view fault = error.what();
  refuse(key, ": ", fault.substr(fault.starts_with(kOtherKey) ? kOtherKey.size() : 0));
}

struct ModelInRole {
  const char* role;  // "teacher"
  const ModelSpec& model;
  const std::filesystem::path& directory;
};

// Refuses a second model that would read the first one's tokens as something else.
void check_same_tokens(const ModelInRole& second, const ModelInRole& first);

// The second model is shown the first one's pixels. If its own would have other values, this takes its tower away, so
// that pictures are refused with the reason. Without a processor's files it is taken on trust.
void drop_tower_unless_alike(ModelSpec& second, const std::filesystem::path& directory, const ModelInRole& first);

}  // namespace longhaul::train
