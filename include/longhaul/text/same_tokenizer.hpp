#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "longhaul/text/tokenizer.hpp"

namespace longhaul::text {

// The first way in which two tokenizers give an id different meanings, or cut text differently, in words that call
// them by their owners. Templates, what is put before a text, and how the files spell things do not count.
std::optional<std::string> tokenizer_difference(const Tokenizer& one, const Tokenizer& other, std::string_view owner,
                                                std::string_view other_owner);

}  // namespace longhaul::text
