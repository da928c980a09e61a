#include "text/jinja/lexer.hpp"

#include <algorithm>
#include <charconv>
#include <cstdint>

#include "longhaul/base/error.hpp"

#include "text/jinja/unicode.hpp"

namespace longhaul::text::jinja {
namespace {

using Type = Token::Type;

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

bool is_name_letter(char letter) {
  return (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z') || letter == '_' || is_digit(letter);
}

// Jinja reads every line ending as "\n", and drops the last one.
std::string normalize_lines(std::string_view source) {
  std::string text;
  for (size_t at = 0; at < source.size(); ++at) {
    if (!source.substr(at).starts_with("\r\n")) text += source[at] == '\r' ? '\n' : source[at];
  }
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

size_t find_opening(std::string_view text) {
  for (size_t at = text.find('{'); at != std::string_view::npos && at + 1 < text.size(); at = text.find('{', at + 1)) {
    if (text[at + 1] == '{' || text[at + 1] == '%' || text[at + 1] == '#') return at;
  }
  return std::string_view::npos;
}

// '-', '+' or 0: the white-space control of the tag that `tag` starts with.
char opening_sign(std::string_view tag) { return tag.size() > 2 && (tag[2] == '-' || tag[2] == '+') ? tag[2] : '\0'; }

// If `text` starts with the tag {% word %}, the offset of its closing part.
size_t match_bare_tag(std::string_view text, std::string_view word) {
  if (!text.starts_with("{%")) return std::string_view::npos;
  std::string_view rest = trim_start(text.substr(opening_sign(text) != 0 ? 3 : 2));
  if (!rest.starts_with(word)) return std::string_view::npos;
  rest = trim_start(rest.substr(word.size()));
  return rest.starts_with("%}") || rest.starts_with("-%}") || rest.starts_with("+%}") ? text.size() - rest.size()
                                                                                      : std::string_view::npos;
}

class Lexer {
 public:
  Lexer(std::string_view source, int& line) : source_(normalize_lines(source)), rest_(source_), line_(line) {}

  std::vector<Token> run() {
    for (size_t at = 0; (at = find_opening(rest_)) != std::string_view::npos;) {
      read_text_before_tag(at);
      if (rest_[1] == '#') {
        skip_comment();
      } else if (match_bare_tag(rest_, "raw") != std::string_view::npos) {
        read_raw();
      } else {
        read_tag();
      }
    }
    if (!rest_.empty()) emit(Type::text, rest_.size());
    emit(Type::end, 0);
    return std::move(tokens_);
  }

 private:
  void skip(size_t size) {
    line_ += static_cast<int>(std::ranges::count(rest_.substr(0, size), '\n'));
    rest_.remove_prefix(size);
  }

  void skip_space() { skip(rest_.size() - trim_start(rest_).size()); }

  void emit(Type type, size_t size) {
    tokens_.push_back({type, std::string(rest_.substr(0, size)), line_});
    skip(size);
  }

  void read_text_before_tag(size_t size) {
    std::string_view text = rest_.substr(0, size);
    const char sign = opening_sign(rest_.substr(size));
    if (sign == '-') {
      text = trim_end(text);
    } else if (sign != '+' && rest_[size + 1] != '{') {
      const size_t line_start = text.rfind('\n') + 1, offset = source_.size() - rest_.size();
      const bool starts_line = line_start > 0 || offset == 0 || source_[offset - 1] == '\n';
      if (starts_line && trim_start(text.substr(line_start)).empty()) text = text.substr(0, line_start);
    }
    if (!text.empty()) emit(Type::text, text.size());
    skip(size - text.size());
  }

  // Reads `closing` if it is next, with its sign and the white space that it takes away.
  bool read_closing(std::string_view closing, bool trims_line) {
    const char sign = rest_.starts_with('-') || (rest_.starts_with('+') && closing != "}}") ? rest_[0] : '\0';
    const size_t sign_size = sign != 0 ? 1 : 0;
    if (!rest_.substr(sign_size).starts_with(closing)) return false;
    skip(sign_size + closing.size());
    if (sign == '-') skip_space();
    if (sign == 0 && trims_line && rest_.starts_with('\n')) skip(1);
    return true;
  }

  void skip_comment() {
    skip(opening_sign(rest_) != 0 ? 3 : 2);
    const size_t end = rest_.find("#}");
    if (end == std::string_view::npos) refuse("a comment is not closed");
    skip(end > 0 && (rest_[end - 1] == '-' || rest_[end - 1] == '+') ? end - 1 : end);
    read_closing("#}", true);
  }

  void read_raw() {
    skip(match_bare_tag(rest_, "raw"));
    read_closing("%}", false);
    size_t end = rest_.find("{%");
    while (end != std::string_view::npos && match_bare_tag(rest_.substr(end), "endraw") == std::string_view::npos)
      end = rest_.find("{%", end + 1);
    if (end == std::string_view::npos) refuse("'raw' has no 'endraw'");
    read_text_before_tag(end);
    skip(match_bare_tag(rest_, "endraw"));
    read_closing("%}", true);
  }

  void read_tag() {
    const bool is_output = rest_[1] == '{';
    const std::string_view closing = is_output ? "}}" : "%}";
    const int opening_line = line_;
    emit(is_output ? Type::begin_output : Type::begin_tag, opening_sign(rest_) != 0 ? 3 : 2);
    for (int open_braces = 0;;) {
      skip_space();
      if (rest_.empty()) {
        line_ = opening_line;
        refuse("a tag is not closed with '", closing, "'");
      }
      if (const int line = line_; open_braces == 0 && read_closing(closing, !is_output)) {
        tokens_.push_back({Type::close, std::string(closing), line});
        return;
      }
      if (rest_[0] == '{') ++open_braces;
      if (rest_[0] == '}' && --open_braces < 0) refuse("unexpected '}'");
      read_token();
    }
  }

  void read_token() {
    if (rest_[0] == '\'' || rest_[0] == '"') return read_string();
    if (is_digit(rest_[0])) return emit(Type::number, number_size());
    if (is_name_letter(rest_[0])) return emit(Type::name, skip_while(0, is_name_letter));
    for (const std::string_view pair : {"//", "**", "==", "!=", "<=", ">="}) {
      if (rest_.starts_with(pair)) return emit(Type::symbol, 2);
    }
    emit(Type::symbol, character_at(rest_, 0).size);
  }

  size_t skip_while(size_t at, bool (*matches)(char)) const {
    while (at < rest_.size() && matches(rest_[at])) ++at;
    return at;
  }

  size_t number_size() const {
    const auto is_followed_by_digit = [&](size_t at, std::string_view letters) {
      return at + 1 < rest_.size() && letters.find(rest_[at]) != std::string_view::npos && is_digit(rest_[at + 1]);
    };
    size_t size = skip_while(0, [](char letter) { return is_digit(letter) || letter == '_'; });
    if (tokens_.back().type == Type::symbol && tokens_.back().text == ".") return size;  // rows.0.1 is two indices
    if (is_followed_by_digit(size, ".")) size = skip_while(size + 1, is_digit);
    if (is_followed_by_digit(size, "eE")) return skip_while(size + 1, is_digit);
    const bool has_signed_exponent = is_followed_by_digit(size + 1, "+-") && (rest_[size] == 'e' || rest_[size] == 'E');
    return has_signed_exponent ? skip_while(size + 2, is_digit) : size;
  }

  void read_string() {
    std::string text;
    size_t at = 1;
    while (at < rest_.size() && rest_[at] != rest_[0]) {
      if (rest_[at] == '\\' && at + 1 < rest_.size()) {
        at += 1 + unescape(rest_.substr(at + 1), text);
      } else {
        text += rest_[at++];
      }
    }
    if (at >= rest_.size()) refuse("a string is not closed");
    tokens_.push_back({Type::string, std::move(text), line_});
    skip(at + 1);
  }

  // Appends what the escape after a backslash stands for, and returns its size.
  static size_t unescape(std::string_view escape, std::string& text) {
    constexpr std::string_view letters = "\\'\"abfnrtv", meanings = "\\'\"\a\b\f\n\r\t\v";
    if (escape[0] == '\n') return 1;
    if (const size_t at = letters.find(escape[0]); at != std::string_view::npos) {
      text += meanings[at];
      return 1;
    }
    const bool is_octal = escape[0] >= '0' && escape[0] <= '7';
    const size_t hex_kind = std::string_view("xuU").find(escape[0]);
    if (escape[0] == 'N') refuse("the escape \\N is not supported");
    if (!is_octal && hex_kind == std::string_view::npos) {
      text += '\\';
      return 0;
    }
    const size_t width = is_octal ? 3 : size_t{2} << hex_kind;
    const std::string_view digits = escape.substr(is_octal ? 0 : 1, width);
    uint32_t code = 0;
    const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), code, is_octal ? 8 : 16).ptr;
    const bool is_short = !is_octal && static_cast<size_t>(end - digits.data()) != width;
    if (is_short || code > 0x10FFFF || (code >= 0xD800 && code < 0xE000)) {
      refuse("the escape \\", escape[0], digits, " is not a character");
    }
    text += to_utf8(code);
    return end - escape.data();
  }

  const std::string source_;
  std::string_view rest_;
  int& line_;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> tokenize(std::string_view source, int& line) { return Lexer(source, line).run(); }

}  // namespace longhaul::text::jinja
