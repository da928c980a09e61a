#pragma once

#include "data/records/conversation.hpp"

// Records that keep a question and its answer in fields of their own.
namespace longhaul::data::records {

// `instruction` and `output`, with `input` and `history`.
bool is_alpaca(const Json& record);
Conversation alpaca_conversation(const Json& record);

// `query` and `response` under any of their names. Either may be a list of messages, as TRL's prompt and completion.
bool has_question(const Json& record);
Conversation pair_conversation(const Json& record);

// A table's reader, or Python's, may have made a number of an answer such as 42.
Json as_content(const Json& value);
// The value as a list of messages, if it is one. In a table, that is JSON text.
std::optional<Json> as_turns(const Json& value);

// Whether it has a rejected side.
bool is_pair(const Json& record);

// For supervised training and distillation, which would leave the rejected answer out.
void refuse_preferences(const Json& record);

}  // namespace longhaul::data::records
