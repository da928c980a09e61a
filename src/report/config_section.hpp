#pragma once

#include <filesystem>

#include "report/html.hpp"

namespace longhaul::report {

// Every key of an args.json, by area, with those that differ from their defaults marked.
Html config_section(const std::filesystem::path& args_file);

}  // namespace longhaul::report
