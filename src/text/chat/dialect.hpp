#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "longhaul/text/chat_encoder.hpp"

#include "text/chat/forms.hpp"
#include "text/chat/transcript.hpp"
#include "text/jinja/template.hpp"

namespace longhaul::text {

// A template with the tokenizer that it writes for.
class Dialect {
 public:
  Dialect(const Tokenizer& tokenizer, const std::string& source, SpecialTokens special);

  struct Cut {
    size_t messages = 0;
    bool with_last_thought = true, add_generation_prompt = false;
  };
  jinja::Value render(jinja::Heap& heap, const Transcript& transcript, const Forms& forms, const Cut& cut) const;

  // An added token that stands for no ordinary text. Not every tokenizer flags its own as special.
  struct Marker {
    std::string text;
    int32_t id = 0;
    size_t begin = 0;
  };
  std::vector<Marker> markers_in(std::string_view text) const;

  const Tokenizer& tokenizer() const { return tokenizer_; }
  const SpecialTokens& special() const { return special_; }

 private:
  const Tokenizer& tokenizer_;
  jinja::Template template_;
  SpecialTokens special_;
  std::vector<int32_t> added_;  // sorted
};

// A token's text without the white space that it swallowed.
std::string_view token_text(std::string_view text, const Encoding& encoding, size_t at);

}  // namespace longhaul::text
