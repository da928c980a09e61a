#include "text/chat_json.hpp"

#include <limits>

#include "longhaul/base/error.hpp"

#include "base/json.hpp"
#include "text/jinja/limits.hpp"

namespace longhaul::text {
namespace {

using jinja::Kind;
using jinja::Origin;
using jinja::Value;

// Takes the events of nlohmann's SAX parser.
class ValueBuilder {
 public:
  ValueBuilder(jinja::Heap& heap, const char* subject, bool holds_messages)
      : heap_(heap), subject_(subject), holds_messages_(holds_messages) {}

  Value parse(std::string_view json) {
    Json::sax_parse(json, this);
    return result_;
  }

  bool null() { return add(Value::none()); }
  bool boolean(bool value) { return add(Value::of_bool(value)); }
  bool number_integer(int64_t value) { return add(Value::of_integer(value)); }

  bool number_unsigned(uint64_t value) {
    if (value > std::numeric_limits<int64_t>::max()) return add_huge_integer(std::to_string(value));
    return number_integer(static_cast<int64_t>(value));
  }

  bool number_float(double value, const std::string& digits) {
    return digits.find_first_of(".eE") == std::string::npos ? add_huge_integer(digits) : add(Value::of_real(value));
  }

  bool string(const std::string& text) {
    const bool is_role = holds_messages_ && open_.size() == 2 && open_.back().key.text() == "role";
    return add(heap_.text(text, is_role ? Origin{.turn = origin().source} : origin()));
  }

  bool key(const std::string& text) {
    open_.back().key = heap_.text(text, origin());
    return true;
  }

  bool start_object(size_t /*size*/) { return open(Kind::dict); }
  bool start_array(size_t /*size*/) { return open(Kind::list); }
  bool end_object() { return close(); }
  bool end_array() { return close(); }
  static bool binary(const Json::binary_t& /*bytes*/) { return false; }  // JSON text has none

  bool parse_error(size_t /*position*/, const std::string& /*token*/, const std::exception& error) const {
    refuse(subject_, " is not valid JSON: ", error.what());
  }

 private:
  struct Open {
    Value container, key;
  };

  Origin origin() const {
    if (!holds_messages_ || open_.empty()) return {.source = Origin::tools};
    return {.source = static_cast<int32_t>(open_.front().container.size)};
  }

  bool add_huge_integer(const std::string& digits) { return add(heap_.text(digits, origin()).as(Kind::huge_integer)); }

  bool open(Kind kind) {
    if (open_.size() >= jinja::max_value_depth) {
      refuse(subject_, " nests deeper than the limit of ", jinja::max_value_depth, " levels");
    }
    open_.push_back({heap_.sequence(kind), {}});
    return true;
  }

  bool close() {
    const Value container = open_.back().container;
    open_.pop_back();
    return add(container);
  }

  bool add(const Value& value) {
    if (open_.empty()) {
      result_ = value;
    } else if (Open& parent = open_.back(); parent.container.is(Kind::dict)) {
      set_key(heap_, parent.container, parent.key, value);
    } else {
      heap_.reserve(sizeof(Value));
      parent.container.list->items.push_back(value);
      ++parent.container.size;
    }
    return true;
  }

  jinja::Heap& heap_;
  const char* subject_;
  bool holds_messages_;
  std::vector<Open> open_;
  Value result_;
};

void require_objects(const Value& list, const char* subject) {
  if (!list.is(Kind::list) ||
      !std::ranges::all_of(list.items(), [](const Value& item) { return item.is(Kind::dict); })) {
    refuse(subject, " must be a list of objects");
  }
}

}  // namespace

Value parse_messages(jinja::Heap& heap, std::string_view json) {
  const Value messages = ValueBuilder(heap, "`messages`", true).parse(json);
  require_objects(messages, "`messages`");
  if (messages.size == 0) refuse("`messages` is empty");
  return messages;
}

Value parse_tools(jinja::Heap& heap, std::string_view json) {
  const Value tools = json.empty() ? Value::none() : ValueBuilder(heap, "`tools`", false).parse(json);
  if (!tools.is(Kind::none)) require_objects(tools, "`tools`");
  return tools;
}

}  // namespace longhaul::text
