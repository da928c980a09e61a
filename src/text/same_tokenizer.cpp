#include "longhaul/text/same_tokenizer.hpp"

#include <algorithm>
#include <array>

#include "longhaul/base/terminal.hpp"
#include "longhaul/base/text.hpp"

#include "base/utf8.hpp"

namespace longhaul::text {
namespace {

// Where normalizers and pre-tokenizers disagree: numbers, case, contractions, spaces, punctuation and accents.
constexpr std::array kProbes{
    "In 1234567 there were 89.0123 of x86_64", "It's, we'll, THEY'RE and CamelCaseWords",
    "  two  spaces,\ttabs\t\t\n\n    indented\r\n ", "a/b (c)... [d]{e};\n#include <f>",
    "caf\u00e9 cafe\u0301 \ufb01n \u2460 \u4f60\u597d\u4e16\u754c \u0928\u092e\u0938\u094d\u0924\u0947 \U0001f600"};

std::string in_quotes(std::string_view text) { return str('\'', printable_line(text), '\''); }

std::string token_or_none(const Tokenizer& tokenizer, int32_t id) {
  const std::optional<std::string_view> token = tokenizer.token(id);
  return token ? in_quotes(*token) : "no token";
}

}  // namespace

std::optional<std::string> tokenizer_difference(const Tokenizer& one, const Tokenizer& other, std::string_view owner,
                                                std::string_view other_owner) {
  for (int32_t id = 0; id < std::max(one.size(), other.size()); ++id) {
    if (one.token(id) == other.token(id)) continue;
    return str("id ", id, " is ", token_or_none(one, id), " for ", owner, " and ", token_or_none(other, id), " for ",
               other_owner);
  }
  // Each token's own text shows whether the merges that make it are the same.
  std::vector<std::string> texts(kProbes.begin(), kProbes.end());
  for (int32_t id = 0; id < one.size(); ++id) texts.push_back(one.decode(std::array{id}));
  for (const std::string& text : texts) {
    if (first_invalid_byte(text)) continue;
    const std::vector<int32_t> ids = one.encode(text).ids, other_ids = other.encode(text).ids;
    if (ids != other_ids)
      return str(in_quotes(text), " becomes [", join(ids), "] for ", owner, " and [", join(other_ids), "] for ",
                 other_owner);
  }
  return std::nullopt;
}

}  // namespace longhaul::text
