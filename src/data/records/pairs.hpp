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

void refuse_preferences(const Json& record);

}  // namespace longhaul::data::records
