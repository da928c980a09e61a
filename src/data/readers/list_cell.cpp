#include "data/readers/list_cell.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "base/utf8.hpp"
#include "data/readers/bytes.hpp"
#include "data/records/fields.hpp"

namespace longhaul::data {
namespace {

template <class Number, class... Base>
bool read_whole(std::string_view word, Number& number, Base... base) {
  const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), number, base...);
  return error == std::errc() && end == word.data() + word.size();
}

// Each step returns whether the text can go on as a literal.
class LiteralReader {
 public:
  explicit LiteralReader(std::string_view cell) : rest_(cell) {}

  Json read() && {
    skip_any(kBlanks);
    Json value;
    if (!(rest_.starts_with('[') || rest_.starts_with('{')) || !read_value(value, 1)) return {};
    skip_any(kBlanks);
    return rest_.empty() ? std::move(value) : Json();
  }

 private:
  std::string_view take(size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  void skip_any(std::string_view bytes) { take(rest_.find_first_not_of(bytes)); }

  bool skip(std::string_view word) { return rest_.starts_with(word) && !take(word.size()).empty(); }

  // NumPy leaves commas out, so they count as blanks.
  bool skip_to(std::string_view sign) {
    skip_any(" \t\r\n,");
    return skip(sign);
  }

  bool read_value(Json& value, int depth) {
    skip_any(kBlanks);
    if (rest_.empty() || depth > kMaxNesting) return false;
    if (skip("[")) return read_list(value, "]", depth);
    if (skip("(")) return read_list(value, ")", depth);
    if (skip("{")) return read_object(value, depth);
    if (skip("array(")) {
      if (!read_value(value, depth + 1)) return false;
      if (skip_to("dtype=")) take(rest_.find(')'));
      return skip(")");
    }
    if (!rest_.starts_with('"') && !rest_.starts_with('\'')) return read_word(value);
    value = "";
    return read_string(value.get_ref<std::string&>());
  }

  bool read_list(Json& list, std::string_view closing, int depth) {
    list = Json::array();
    while (!skip_to(closing)) {
      if (!read_value(list.emplace_back(), depth + 1)) return false;
    }
    return true;
  }

  bool read_object(Json& object, int depth) {
    std::vector<JsonMember> members;
    while (!skip_to("}")) {
      auto& [name, value] = members.emplace_back();
      if (!read_string(name) || !skip_to(":") || !read_value(value, depth + 1)) return false;
    }
    object = json_object_of(members);
    return true;
  }

  bool read_word(Json& value) {
    const std::string_view word = take(rest_.find_first_of(" \t\r\n,:]})"));
    double real = 0;
    if (int64_t whole = 0; read_whole(word, whole)) {
      value = whole;
    } else if (word == "true" || word == "True" || word == "false" || word == "False") {
      value = word.size() == 4;
    } else if (read_whole(word, real) && std::isfinite(real)) {
      const bool is_long_integer = word.find_first_of(".eE") == std::string_view::npos;
      value = is_long_integer ? records::parse_json(word, "a cell") : Json(real);
    } else {
      return word == "null" || word == "None" || word == "nan" || word == "NaN";
    }
    return true;
  }

  bool read_string(std::string& text) {
    const std::string_view quote = take(1);
    if (quote != "\"" && quote != "'") return false;
    const auto is_special = [&](char byte) { return byte == quote.front() || byte == '\\'; };
    while (true) {
      text += take(std::ranges::find_if(rest_, is_special) - rest_.begin());
      if (skip(quote)) return true;
      if (rest_.empty() || !read_escapes(text)) return false;
    }
  }

  bool read_escapes(std::string& text) {
    if (skip("\\'")) {
      text += '\'';
      return true;
    }
    if (skip("\\x")) return read_code(2, text);
    if (skip("\\U")) return read_code(8, text);
    // Python shares the others with JSON. Those in a row are read together, since two may make one character.
    size_t size = 0;
    while (size + 1 < rest_.size() && rest_[size] == '\\' && !std::ranges::count("'xU", rest_[size + 1])) {
      size += rest_[size + 1] == 'u' ? 6 : 2;
    }
    const Json meant = json_or_null_from(std::string("\"").append(take(size)).append("\""));
    if (size == 0 || !meant.is_string()) return false;
    text += meant.get_ref<const std::string&>();
    return true;
  }

  bool read_code(size_t digits, std::string& text) {
    uint32_t code = 0;
    if (!read_whole(take(digits), code, 16)) return false;
    const std::string character = to_utf8(code);
    text += character;
    return !character.empty() && !first_invalid_byte(character);
  }

  std::string_view rest_;
};

}  // namespace

Json list_in_cell(std::string_view cell) { return LiteralReader(cell).read(); }

}  // namespace longhaul::data
