#include "data/readers/list_cell.hpp"

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <map>
#include <utility>

#include "base/utf8.hpp"
#include "data/readers/bytes.hpp"
#include "data/readers/json_text.hpp"

namespace longhaul::data {
namespace {

bool is_among(char byte, std::string_view bytes) { return bytes.find(byte) != std::string_view::npos; }

// Each step returns whether the text can go on as a literal.
class Translator {
 public:
  explicit Translator(std::string_view cell) : rest_(cell) {}

  std::optional<std::string> run() && {
    skip_blanks();
    if (!rest_.starts_with('[') && !rest_.starts_with('{')) return std::nullopt;
    while (!rest_.empty() && step()) {
      skip_blanks();
      if (depth_ == 0) return rest_.empty() ? std::optional(std::move(out_)) : std::nullopt;
    }
    return std::nullopt;
  }

 private:
  void skip_blanks() { rest_.remove_prefix(std::min(rest_.find_first_not_of(kBlanks), rest_.size())); }

  char take() {
    const char byte = rest_.front();
    rest_.remove_prefix(1);
    return byte;
  }

  bool skip(std::string_view word) {
    if (!rest_.starts_with(word)) return false;
    rest_.remove_prefix(word.size());
    return true;
  }

  bool step() {
    // NumPy leaves commas out, so they are all dropped and written anew.
    if (skip(",")) return true;
    if (skip(":")) {
      out_ += ':';
      return true;
    }
    if (skip("dtype=")) {
      rest_.remove_prefix(std::min(rest_.find(')'), rest_.size()));
      return true;
    }
    if (skip("array(")) {
      open_.push_back('a');
      return true;
    }
    if (is_among(rest_.front(), "]})")) return close(take());
    if (!out_.empty() && !is_among(out_.back(), "[{:")) out_ += ',';
    if (is_among(rest_.front(), "[{(")) {
      open_.push_back(take());
      out_ += open_.back() == '{' ? '{' : '[';
      ++depth_;
      return true;
    }
    return is_among(rest_.front(), "\"'") ? copy_string(take()) : copy_word();
  }

  bool close(char bracket) {
    const char opened = open_.back();
    open_.pop_back();
    if (opened == 'a') return bracket == ')';
    --depth_;
    out_ += opened == '{' ? '}' : ']';
    return bracket == (opened == '(' ? ')' : out_.back());
  }

  bool copy_word() {
    static const std::map<std::string_view, std::string_view> words{
        {"true", "true"}, {"True", "true"}, {"false", "false"}, {"False", "false"},
        {"null", "null"}, {"None", "null"}, {"nan", "null"},    {"NaN", "null"}};
    const std::string_view word = rest_.substr(0, rest_.find_first_of(" \t\r\n,:]})"));
    rest_.remove_prefix(word.size());
    if (const auto known = words.find(word); known != words.end()) {
      out_ += known->second;
      return true;
    }
    double number = 0;
    const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), number);
    if (error != std::errc() || end != word.data() + word.size() || !is_among(word.back(), "0123456789.")) return false;
    out_.append(word).append(word.ends_with('.') ? "0" : "");
    return true;
  }

  bool copy_string(char quote) {
    std::string text;
    while (!rest_.empty()) {
      const char byte = take();
      if (byte == quote) {
        append_json_string(out_, text);
        return true;
      }
      if (byte != '\\') {
        text += byte;
      } else if (rest_.empty() || !copy_escape(take(), text)) {
        return false;
      }
    }
    return false;
  }

  bool copy_escape(char letter, std::string& text) {
    constexpr std::string_view kLetters = "bfnrt\\/\"'", kMeanings = "\b\f\n\r\t\\/\"'";
    if (const size_t at = kLetters.find(letter); at != std::string_view::npos) {
      text += kMeanings[at];
      return true;
    }
    if (!is_among(letter, "xuU")) return false;
    const size_t wide = letter == 'u' ? 4 : 8;
    std::optional<uint32_t> code = take_hex(letter == 'x' ? 2 : wide);
    if (code && *code >= 0xD800 && *code < 0xDC00) {
      const std::optional<uint32_t> low = skip("\\u") ? take_hex(4) : std::nullopt;
      if (!low || *low < 0xDC00 || *low >= 0xE000) return false;
      code = 0x10000 + ((*code - 0xD800) << 10U) + (*low - 0xDC00);
    }
    if (!code || *code > 0x10FFFF) return false;
    text += to_utf8(*code);
    return true;
  }

  std::optional<uint32_t> take_hex(size_t digits) {
    uint32_t value = 0;
    if (rest_.size() < digits) return std::nullopt;
    const std::string_view hex = rest_.substr(0, digits);
    if (std::from_chars(hex.data(), hex.data() + hex.size(), value, 16).ptr != hex.data() + digits) return std::nullopt;
    rest_.remove_prefix(digits);
    return value;
  }

  std::string_view rest_;
  std::string out_, open_;  // `open_` holds the open brackets, and an a for each "array("
  int64_t depth_ = 0;
};

}  // namespace

std::optional<std::string> list_cell_as_json(std::string_view cell) { return Translator(cell).run(); }

}  // namespace longhaul::data
