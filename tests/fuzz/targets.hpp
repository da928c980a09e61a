#pragma once

#include <map>
#include <string>

namespace longhaul::fuzz {

// Gives one parser any bytes. It may refuse them with an InputError; any other exception is a fault.
using Target = void (*)(const std::string& input);

// By the name of the folder below seeds/ that has its first inputs.
const std::map<std::string, Target>& targets();

}  // namespace longhaul::fuzz
