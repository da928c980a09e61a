#include "data/records/fields.hpp"

#include <algorithm>
#include <vector>

#include "base/json_builder.hpp"
#include "data/readers/bytes.hpp"
#include "data/readers/raw_row.hpp"

namespace longhaul::data::records {
namespace {

// Bounds the nesting, and turns the NaN and Infinity that Python writes into null.
std::string standard_json(std::string_view text) {
  std::string out;
  size_t copied = 0;
  int depth = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    const char byte = text[at];
    if (byte == '"') {
      for (++at; at < text.size() && text[at] != '"';) at += text[at] == '\\' ? 2 : 1;
    } else if (byte == '{' || byte == '[') {
      if (++depth > kMaxNesting) malformed("nested more than ", kMaxNesting, " levels deep");
    } else if (byte == '}' || byte == ']') {
      --depth;
    } else if (byte == 'N' || byte == 'I' || byte == '-') {
      for (const std::string_view word : {"NaN", "Infinity", "-Infinity"}) {
        if (!text.substr(at).starts_with(word)) continue;
        out.append(text.substr(copied, at - copied)).append("null");
        copied = at + word.size();
        at = copied - 1;
        break;
      }
    }
  }
  return out.append(text.substr(copied));
}

struct ExactBuilder : JsonBuilder {
  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): the parser is a template over its builder
  bool number_float(double value, const std::string& digits) {
    const bool is_integer = digits.find_first_of(".eE") == std::string::npos;
    return add(is_integer ? Json::binary({digits.begin(), digits.end()}) : Json(value));
  }
};

std::string_view without_spaces(std::string_view key) {
  while (key.starts_with(' ')) key.remove_prefix(1);
  while (key.ends_with(' ')) key.remove_suffix(1);
  return key;
}

bool is_named(std::string_view key, std::string_view name) {
  const auto lower = [](char letter) { return letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter; };
  return std::ranges::equal(key, name, {}, lower);
}

}  // namespace

Json parse_json(std::string_view text, std::string_view field) {
  try {
    ExactBuilder builder;
    Json::sax_parse(standard_json(text), &builder);
    return builder.take();
  } catch (const Json::exception& error) {
    std::string_view why = error.what();
    if (why.find("ill-formed UTF-8") != std::string_view::npos) throw BadRecord("not UTF-8", "save the file as UTF-8");
    why = why.substr(0, why.find("; last read"));  // which may be as long as the record
    if (const size_t dash = why.find(" - "); dash != std::string_view::npos) why.remove_prefix(dash + 3);
    if (text.starts_with("```")) why = "a Markdown code fence; remove it";
    if (text.starts_with('#') || text.starts_with("//")) why = "a comment, which JSON does not allow; remove it";
    if (why.starts_with("unexpected '}'; expected string")) why = "a comma before }; remove it";
    throw BadRecord("not valid JSON", str(field, field.empty() ? "" : ": ", why.substr(0, 200)));
  }
}

Json fields_of(const RawRecord& raw) {
  if (!raw.fault.empty()) throw BadRecord("not a row of the table", raw.fault);
  Json record = raw.row ? raw.row->fields() : parse_json(raw.json, "");
  if (!record.is_object()) malformed("a record must be an object, not ", record.type_name());
  return record;
}

std::string json_text(const Json& value) {
  if (value.is_binary()) return {value.get_binary().begin(), value.get_binary().end()};
  if (!value.is_structured()) return value.dump();
  std::vector<std::string> members;
  for (auto member = value.begin(); member != value.end(); ++member) {
    members.push_back((value.is_object() ? Json(member.key()).dump() + ": " : "") + json_text(*member));
  }
  return value.is_object() ? str('{', join(members), '}') : str('[', join(members), ']');
}

Json unquoted(const Json& value, std::string_view field) {
  return value.is_string() ? parse_json(value.get_ref<const std::string&>(), field) : value;
}

bool is_among(std::string_view key, Names names) {
  key = without_spaces(key);
  return std::ranges::any_of(names, [&](std::string_view name) { return is_named(key, name); });
}

bool is_blank(const Json& value) {
  return value.is_string() ? value.get_ref<const std::string&>().empty() : value.empty();
}

const Json* field(const Json& object, Names names) {
  if (!object.is_object()) return nullptr;
  for (const std::string_view name : names) {
    const Json* found = nullptr;
    for (const auto& [key, value] : object.get_ref<const Json::object_t&>()) {
      if (value.is_null()) continue;
      if (key == name) return &value;
      if (key.size() >= name.size() && is_named(without_spaces(key), name)) found = &value;
    }
    if (found != nullptr) return found;
  }
  return nullptr;
}

const Json* filled_field(const Json& object, Names names) {
  for (const std::string_view name : names) {
    if (const Json* value = field(object, {name}); value != nullptr && !is_blank(*value)) return value;
  }
  return nullptr;
}

std::optional<Json> unquoted_field(const Json& object, Names names) {
  for (const std::string_view name : names) {
    const Json* given = filled_field(object, {name});
    if (given == nullptr) continue;
    if (Json value = unquoted(*given, name); !is_blank(value)) return std::make_optional(std::move(value));
  }
  return std::nullopt;
}

const Json& required_field(const Json& object, Names names, std::string_view owner) {
  if (!object.is_object()) malformed(owner, " must be an object, not ", object.type_name());
  const Json* value = field(object, names);
  if (value == nullptr) malformed(owner, " has no ", *names.begin());
  return *value;
}

const std::string& as_text(const Json& value, std::string_view name) {
  if (!value.is_string()) malformed(name, " must be a string, not ", value.type_name());
  return value.get_ref<const std::string&>();
}

Json as_list(const Json& value, std::string_view name) {
  Json list = unquoted(value, name);
  if (!list.is_array()) malformed(name, " must be a list, not ", list.type_name());
  return list;
}

void refuse_fields(const Json& object, Names names, std::string_view fix) {
  for (const std::string_view name : names) {
    const Json* value = filled_field(object, {name});
    if (value == nullptr || (value->is_string() && is_among(as_text(*value, name), {"[]", "{}", "null"}))) continue;
    refuse("the field ", name, " is not supported; ", fix);
  }
}

void refuse_audio_and_video(const Json& object) {
  refuse_fields(object, {"audio", "audios", "video", "videos"}, "only text and pictures can be trained on");
}

void refuse_media(const Json& message_or_part) {
  refuse_audio_and_video(message_or_part);
  refuse_fields(message_or_part, {"image", "images"}, "give a picture in the record's images, or as a part of its own");
}

}  // namespace longhaul::data::records
