#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace longhaul::data {

// The JSON for a cell that holds a list or an object as JSON, or as Python or NumPy print them; nothing for any other.
// Its brackets balance, and the rest of its grammar is left to the record's parser.
std::optional<std::string> list_cell_as_json(std::string_view cell);

}  // namespace longhaul::data
