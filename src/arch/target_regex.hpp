#pragma once

#include <string>
#include <vector>

#include "longhaul/arch/model_spec.hpp"

// The key target_regex. As in PEFT, it must match a module's whole name.
namespace longhaul {

// A module's short name.
inline std::string last_word(const std::string& module) { return module.substr(module.rfind('.') + 1); }

// The linear modules that it matches, as target_modules would list them: by a short name where it matches all of those.
std::vector<std::string> modules_matching(const std::string& regex, const ModelSpec& model);

// Refuses an expression that matches nothing, or a module that PEFT would adapt and this run would not.
void check_target_regex(const RunConfig& run, ModelSpec model);

}  // namespace longhaul
