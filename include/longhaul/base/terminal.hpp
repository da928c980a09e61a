#pragma once

#include <string>
#include <string_view>

// Text that a terminal shows and does not obey. Whatever may hold a user's text goes through one of these.
namespace longhaul {

// Control characters but the tab and the line feed, the marks that reorder text, and the characters of `also` are
// spelled as JSON spells them: \r, \u001b. So JSON stays the same JSON. A byte that is not UTF-8 becomes \xff.
std::string printable(std::string_view text, std::u32string_view also = {});

// The same, with \n for a line feed, so that the text cannot pass for a line of ours.
inline std::string printable_line(std::string_view text) { return printable(text, U"\n"); }

}  // namespace longhaul
