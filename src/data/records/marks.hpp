#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "data/records/fields.hpp"

// The ways in which LLaMA-Factory, axolotl, TRL and ms-swift say what is not to be trained.
namespace longhaul::data::records {

// Of a message, a part or a call.
Mark read_mark(const Json& object, bool of_answer);
// Where a message's field is a list, it has a value for each part of the content.
std::vector<Mark> read_listed_marks(const Json& message, size_t parts, bool of_answer);
bool is_mark_field(std::string_view key);
bool has_ranges(const Json& message);

// `own`, completed by the mark of what it is a part of. Nothing within a masked message is trained.
Mark within(const Mark& own, const Mark& outer);

// axolotl's ranges of characters, where the message has them. What they do not cover is not trained.
std::vector<MarkedPart> read_ranges(const Json& message, std::string_view text, bool of_reasoning);

// Gives `mark` to each byte of a text that has none.
void mark_the_rest(std::vector<MarkedPart>& parts, bool of_reasoning, size_t size, const Mark& mark);

// A mark that cannot be honoured drops its record, by name. One that is masked or labelled as bad is a MaskedRecord.
void reject_marks(const Json& record, Names names, const std::string& fix);
void check_marks_of_record(const Json& record);  // of any form
void reject_token_masks(const Json& record);
void check_marks_of_chat(const Json& record);
void reject_segments(const Json& record);

}  // namespace longhaul::data::records
