#pragma once

#include "data/records/fields.hpp"

// Tools and their calls, as templates take them.
namespace longhaul::data::records {

// One tool or several, each an object or JSON text, as a list of objects. Their fields stay as they are.
Json listed_tools(const Json& given);

// One call or several, bare or under `function`, as OpenAI writes them but with the arguments as objects.
Json listed_calls(const Json& given);

}  // namespace longhaul::data::records
