#pragma once

#include <string>

#include "text/tokenizer/pattern.hpp"
#include "text/tokenizer/piece.hpp"

// What normalizers and pre-tokenizers are made of. Each function puts one stage in front of `next`.
namespace longhaul::text::bpe {

struct NormalForm {
  bool compatibility = false, composed = false;
};

enum class PrependWhen { always, missing, missing_at_start };

// What becomes of the matches when a piece is split.
enum class Delimiters { removed, isolated, merged_with_previous, merged_with_next, contiguous };

Stage normalize(NormalForm form, Stage next);
Stage lowercase(Stage next);
Stage strip(bool left, bool right, Stage next);
Stage prepend(std::string prefix, PrependWhen when, Stage next);
Stage replace(Pattern pattern, std::string content, Stage next);
Stage split(Pattern pattern, Delimiters delimiters, bool invert, Stage next);

}  // namespace longhaul::text::bpe
