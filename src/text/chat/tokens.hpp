#pragma once

#include <span>

#include "longhaul/text/chat_encoder.hpp"

#include "text/chat/drafts.hpp"

namespace longhaul::text {

// Tokenizes the whole text at once. Only the template can write a token that opens or closes a turn.
Encoding tokenize(const Tokenizer& tokenizer, const Style& style, const Turns& turns);

EncodedChat encode_draft(const Tokenizer& tokenizer, const Style& style, const Transcript& transcript,
                         const Draft& draft, std::span<const Excerpt> excerpts);

}  // namespace longhaul::text
