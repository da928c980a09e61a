#pragma once

#include <string_view>

#include "base/json.hpp"

namespace longhaul::data {

// The list or object that a cell holds as JSON, or as Python or NumPy print them; null for any other cell.
Json list_in_cell(std::string_view cell);

}  // namespace longhaul::data
