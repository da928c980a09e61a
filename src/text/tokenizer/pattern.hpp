#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "text/tokenizer/piece.hpp"
#include "text/tokenizer/unicode.hpp"

namespace longhaul::text::bpe {

// What to look for in valid UTF-8. Copies share the compiled code, and any thread may search.
class Pattern {
 public:
  static Pattern literal(std::string text);
  static Pattern pcre(const std::string& expression);
  // The dialect of tokenizer.json. Refuses the constructs that PCRE2 would read differently.
  static Pattern oniguruma(const std::string& expression);

  std::optional<Span> find(std::string_view text, size_t from) const;

  template <class Visit>
  void for_each_match(std::string_view text, const Visit& visit) const {
    size_t from = 0;
    std::optional<size_t> previous_end;
    while (const std::optional<Span> match = find(text, from)) {
      if (match->end != previous_end) {
        visit(*match);
        previous_end = from = match->end;
      } else if (from < text.size()) {  // an empty match where the last one ended does not count
        from += character_at(text, from).size;
      } else {
        break;
      }
    }
  }

 private:
  std::string literal_;
  std::shared_ptr<void> code_;
};

}  // namespace longhaul::text::bpe
