#pragma once

#include <string_view>

#include "checkpoint/folders.hpp"

namespace longhaul::rundir {

using checkpoint::final_name, checkpoint::log_name;

constexpr std::string_view args_name = "args.json", status_name = "status.json", allocations_name = "allocations.json",
                           events_name = "runs";

}  // namespace longhaul::rundir
