#pragma once

#include <istream>
#include <ostream>
#include <string>
#include <vector>

#include "longhaul/generate/replier.hpp"

// Replies for a person, written as they are made.
namespace longhaul::generate {

void answer_prompt(Replier& replier, const std::string& prompt, const std::vector<std::string>& images,
                   std::ostream& out);

// Takes a line as a user's turn, until the input ends. The first turn has `images`. Where a person types, a turn that
// is refused does not end it.
void converse(Replier& replier, std::vector<std::string> images, std::istream& in, bool is_typed, std::ostream& out);

}  // namespace longhaul::generate
