#include "text/tokenizer/pattern.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <cctype>
#include <limits>

#include "longhaul/base/error.hpp"

namespace longhaul::text::bpe {
namespace {

std::string error_text(int code) {
  std::array<PCRE2_UCHAR, 256> text{};
  pcre2_get_error_message(code, text.data(), text.size());
  return reinterpret_cast<const char*>(text.data());
}

struct Matcher {
  std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> data{pcre2_match_data_create(1, nullptr),
                                                                      pcre2_match_data_free};
  std::unique_ptr<pcre2_match_context, void (*)(pcre2_match_context*)> context{pcre2_match_context_create(nullptr),
                                                                               pcre2_match_context_free};

  // The default limit would end a search through megabytes of spaces.
  Matcher() { pcre2_set_match_limit(context.get(), std::numeric_limits<uint32_t>::max()); }
};

class Translation {
 public:
  explicit Translation(std::string_view expression) : expression_(expression), rest_(expression) {}

  std::string run() {
    std::string result;
    bool in_class = false;
    while (!rest_.empty()) {
      if (rest_.front() == '\\' && rest_.size() > 1) {
        result += escape();
        continue;
      }
      for (const std::string_view construct : {"[", "&&"}) {
        if (in_class && rest_.starts_with(construct)) reject(construct);
      }
      for (const std::string_view construct : {"(?m", "(?i)", "}+", "{,"}) {
        if (!in_class && rest_.starts_with(construct)) reject(construct);
      }
      in_class = in_class ? rest_.front() != ']' : rest_.front() == '[';
      result += take(1);
    }
    return result;
  }

 private:
  std::string take(size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(taken.size());
    return std::string(taken);
  }

  std::string escape() {
    std::string start = take(2);
    const auto letter = static_cast<unsigned char>(start[1]);
    // PCRE2's own \s also takes U+180E.
    if (letter == 's') return "\\p{White_Space}";
    if (letter == 'S') return "\\P{White_Space}";
    if (letter == 'u') return "\\x{" + take(4) + "}";
    if (letter == 'x' && rest_.starts_with('{')) return start + take(rest_.find('}') + 1);
    if ((letter == 'p' || letter == 'P') && rest_.starts_with('{')) {
      const std::string name = take(rest_.find('}')).substr(1);
      // A longer name is a script, which PCRE2 would widen to its extensions.
      return start + (name.size() > 2 ? "{sc:" : "{") + name + take(1);
    }
    if (std::isalnum(letter) != 0 && std::string_view("rntfdDAz").find(start[1]) == std::string_view::npos) {
      reject(start);
    }
    return start;
  }

  [[noreturn]] void reject(std::string_view construct) const {
    refuse("'", construct, "' in the regular expression ", expression_, " is not supported");
  }

  std::string_view expression_, rest_;
};

}  // namespace

Pattern Pattern::literal(std::string text) {
  if (text.empty()) refuse("an empty pattern is not supported");
  Pattern pattern;
  pattern.literal_ = std::move(text);
  return pattern;
}

Pattern Pattern::pcre(const std::string& expression) {
  int error = 0;
  PCRE2_SIZE position = 0;
  pcre2_code* code = pcre2_compile(reinterpret_cast<PCRE2_SPTR>(expression.data()), expression.size(),
                                   PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE, &error, &position, nullptr);
  if (code == nullptr) refuse("the regular expression ", expression, " is not supported: ", error_text(error));
  Pattern pattern;
  pattern.code_.reset(code, pcre2_code_free);
  pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);  // where this fails, `find` interprets
  return pattern;
}

Pattern Pattern::oniguruma(const std::string& expression) { return pcre(Translation(expression).run()); }

std::optional<Span> Pattern::find(std::string_view text, size_t from) const {
  if (!code_) {
    const size_t at = text.find(literal_, from);
    if (at == std::string_view::npos) return std::nullopt;
    return Span{static_cast<uint32_t>(at), static_cast<uint32_t>(at + literal_.size())};
  }
  thread_local const Matcher matcher;
  const auto* code = static_cast<const pcre2_code*>(code_.get());
  const auto* subject = reinterpret_cast<PCRE2_SPTR>(text.data());
  // Neither call checks the UTF-8, which would read the rest of the text for every word.
  int result = pcre2_jit_match(code, subject, text.size(), from, 0, matcher.data.get(), matcher.context.get());
  if (result == PCRE2_ERROR_JIT_STACKLIMIT || result == PCRE2_ERROR_JIT_BADOPTION) {
    result = pcre2_match(code, subject, text.size(), from, PCRE2_NO_UTF_CHECK | PCRE2_NO_JIT, matcher.data.get(),
                         matcher.context.get());
  }
  if (result == PCRE2_ERROR_NOMATCH) return std::nullopt;
  if (result < 0) refuse("the tokenizer's regular expression cannot split this text: ", error_text(result));
  const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(matcher.data.get());
  return Span{static_cast<uint32_t>(bounds[0]), static_cast<uint32_t>(bounds[1])};
}

}  // namespace longhaul::text::bpe
