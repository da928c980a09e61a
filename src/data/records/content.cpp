#include "data/records/content.hpp"

#include <algorithm>

namespace longhaul::data::records {
namespace {

std::string type_of(const Json& part) {
  const Json* type = filled_field(part, {"type"});
  return type != nullptr && type->is_string() ? as_text(*type, "type") : "";
}

bool is_text_type(std::string_view type) { return is_among(type, {"text", "input_text", "output_text"}); }

[[noreturn]] void refuse_type(std::string_view type) {
  refuse("content of type ", type.substr(0, 80), " is not supported; only text can be trained on");
}

// With the separators of Python's json.dumps, which templates and servers use too.
std::string spaced_json(const Json& value) {
  if (!value.is_structured()) return value.dump();
  std::vector<std::string> members;
  for (auto member = value.begin(); member != value.end(); ++member) {
    members.push_back((value.is_object() ? Json(member.key()).dump() + ": " : "") + spaced_json(*member));
  }
  return value.is_object() ? str('{', join(members), '}') : str('[', join(members), ']');
}

void read_part(const Json& part, Content& content) {
  if (part.is_string()) {
    content.text += as_text(part, "content");
    return;
  }
  const std::string type = type_of(part);
  if (type.empty() || is_text_type(type)) {
    refuse_media(part);
    refuse_fields(part, {"image_url", "audio_url", "video_url", "input_audio", "inline_data", "file_data"},
                  "only text can be trained on");
    const auto is_set = [](const Json& value) { return !value.is_null(); };
    const Json& text = required_field(part, {"text"}, "a part of content");
    if (type.empty() && std::count_if(part.begin(), part.end(), is_set) > 1) malformed("a part of content has no type");
    content.text += as_text(text, "text");
  } else if (type == "refusal") {
    content.text += as_text(required_field(part, {"refusal"}, "a refusal"), "refusal");
  } else if (is_among(type, {"thinking", "reasoning"})) {
    content.reasoning += read_content(required_field(part, {"thinking", "reasoning", "text"}, "a thinking part")).text;
  } else if (type == "tool_use") {
    const Json function = {{"name", part.value("name", Json())}, {"arguments", part.value("input", Json())}};
    content.calls.push_back({{"id", part.value("id", Json())}, {"type", "function"}, {"function", function}});
  } else if (type == "tool_result") {
    const Json *result = field(part, {"content"}), *id = field(part, {"tool_use_id"});
    content.results.push_back({result ? result_text(*result) : "", id ? as_text(*id, "tool_use_id") : ""});
  } else {
    refuse_type(type);
  }
}

}  // namespace

Content read_content(const Json& content) {
  Content read;
  if (content.is_array()) {
    for (const Json& part : content) read_part(part, read);
  } else if (content.is_object()) {
    read_part(content, read);
  } else {
    read.text = as_text(content, "content");
  }
  return read;
}

std::string result_text(const Json& content) {
  const auto is_text = [](const Json& part) { return is_text_type(type_of(part)); };
  const bool has_parts = content.is_array() && std::all_of(content.begin(), content.end(), is_text);
  return content.is_string() || has_parts ? read_content(content).text : spaced_json(content);
}

void refuse_media_parts(const Json& content) {
  if (!content.is_array()) return;
  for (const Json& part : content) {
    const std::string type = type_of(part);
    for (const char* medium : {"image", "audio", "video"}) {
      if (type.find(medium) != std::string::npos) refuse_type(type);
    }
    if (is_among(type, {"file", "input_file", "document"})) refuse_type(type);
    if (type == "tool_result") refuse_media_parts(part.value("content", Json()));
  }
}

}  // namespace longhaul::data::records
