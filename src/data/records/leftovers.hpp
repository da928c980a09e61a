#pragma once

#include "data/records/fields.hpp"

namespace longhaul::data::records {

// Drops a record that has a passage, a history, reasoning or an answer in a field which its form does not read. Where
// the messages hold that text too, as when they were made from such fields, nothing is lost.
void reject_leftovers(const Json& record, const Json& messages);

}  // namespace longhaul::data::records
