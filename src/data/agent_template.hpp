#pragma once

#include <functional>
#include <string>

#include "longhaul/data/record_reader.hpp"

namespace longhaul::data {

// What is wrong with the key agent_template; empty if the chat template writes a call in the form that `name` stands
// for. `render` gives the text of a record, or throws an InputError.
std::string agent_template_fault(const std::string& name, const std::function<std::string(const RawRecord&)>& render);

}  // namespace longhaul::data
