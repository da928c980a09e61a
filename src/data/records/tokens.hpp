#pragma once

#include "data/records/fields.hpp"

namespace longhaul::data::records {

// A pre-tokenized record, without its padding.
Sample parse_tokens(const Json& record, const Json& input_ids, int64_t vocab_size);

}  // namespace longhaul::data::records
