#pragma once

#include <vector>

#include "text/tokenizer/piece.hpp"
#include "text/tokenizer/vocabulary.hpp"

namespace longhaul::text::bpe {

// Emits the tokens wherever their content occurs, leftmost and then longest, and hands on the text between them.
// With `split_special`, special tokens are left as text.
Stage extract_added(std::vector<AddedToken> tokens, bool split_special, Stage next);

}  // namespace longhaul::text::bpe
