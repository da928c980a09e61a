#pragma once

#include <string>
#include <vector>

#include "longhaul/plan/layout.hpp"
#include "longhaul/plan/workload.hpp"

namespace longhaul {

// What `train` and `plan` both warn of, memory aside.
std::vector<std::string> warnings_of(const Workload& work, const Layout& layout);

}  // namespace longhaul
