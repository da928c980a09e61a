#include "data/records/content.hpp"

#include <algorithm>
#include <string_view>

#include "data/records/marks.hpp"

namespace longhaul::data::records {
namespace {

constexpr std::string_view kCallOpen = "<tool_call>", kCallClose = "</tool_call>";

std::string type_of(const Json& part) {
  const Json* type = filled_field(part, {"type"});
  return type != nullptr && type->is_string() ? as_text(*type, "type") : "";
}

bool is_text_type(std::string_view type) { return is_among(type, {"text", "input_text", "output_text"}); }

[[noreturn]] void refuse_type(std::string_view type) {
  refuse("content of type ", type.substr(0, 80), " is not supported; only text and pictures can be trained on");
}

void append(Content& content, bool to_reasoning, const std::string& text, const Mark& mark) {
  std::string& whole = to_reasoning ? content.reasoning : content.text;
  if (mark != Mark() && !text.empty())
    content.parts.push_back({to_reasoning, whole.size(), whole.size() + text.size(), mark});
  whole += text;
}

const std::string& text_of(const Json& part, const std::string& type) {
  refuse_media(part);
  refuse_fields(part, {"image_url", "audio_url", "video_url", "input_audio", "inline_data", "file_data"},
                "a part of text holds nothing else");
  const Json& text = required_field(part, {"text", "value", "content"}, "a part of content");
  for (const auto& [key, value] : part.get_ref<const Json::object_t&>()) {
    const bool is_known = &value == &text || value.is_null() || is_mark_field(key);
    if (type.empty() && !is_known) malformed("a part of content has no type");
  }
  return as_text(text, "text");
}

void read_part(const Json& part, const Mark& mark, Content& content) {
  if (part.is_string()) return append(content, false, as_text(part, "content"), mark);
  const std::string type = type_of(part);
  if (is_picture_part(part)) {
    if (filled_field(part, {"text"}) != nullptr) malformed("an image part has text, which needs a part of its own");
    content.pictures.push_back({.at = content.text.size(), .own = picture_of_part(part)});
  } else if (type.empty() || is_text_type(type)) {
    append(content, false, text_of(part, type), mark);
  } else if (type == "refusal") {
    append(content, false, as_text(required_field(part, {"refusal"}, "a refusal"), "refusal"), mark);
  } else if (is_among(type, {"thinking", "reasoning"})) {
    const Json& thought = required_field(part, {"thinking", "reasoning", "text", "value"}, "a thinking part");
    const Content inner = read_words(thought, "a thinking part");
    std::vector<MarkedPart> pieces = inner.parts;
    mark_the_rest(pieces, false, inner.text.size(), {});
    std::ranges::sort(pieces, {}, &MarkedPart::begin);
    for (const MarkedPart& piece : pieces) {
      if (piece.of_reasoning) malformed("a thinking part holds another");
      append(content, true, inner.text.substr(piece.begin, piece.end - piece.begin), within(piece.mark, mark));
    }
  } else if (type == "tool_call") {
    content.calls.push_back({required_field(part, {"value", "tool_call"}, "a tool_call part"), mark});
  } else if (type == "tool_use") {
    const Json function = {{"name", part.value("name", Json())}, {"arguments", part.value("input", Json())}};
    content.calls.push_back({{{"id", part.value("id", Json())}, {"type", "function"}, {"function", function}}, mark});
  } else if (type == "tool_result") {
    const Json *result = field(part, {"content"}), *id = field(part, {"tool_use_id"});
    Content read = result != nullptr ? read_result(*result) : Content();
    content.results.push_back({.text = std::move(read.text),
                               .call_id = id != nullptr ? as_text(*id, "tool_use_id") : "",
                               .mark = mark,
                               .pictures = std::move(read.pictures)});
  } else {
    refuse_type(type);
  }
}

void read_tagged_calls(std::string_view text, Content& content) {
  for (size_t open = text.find(kCallOpen); !text.empty(); open = text.find(kCallOpen)) {
    const std::string_view before = text.substr(0, open);
    // The template chooses the white space before a call.
    if (const std::string_view words = trimmed(before); !words.empty()) {
      content.text += before.substr(0, words.data() + words.size() - before.data());
    }
    if (open == std::string_view::npos) return;
    text.remove_prefix(open + kCallOpen.size());
    const size_t close = text.find(kCallClose);
    if (close == std::string_view::npos) malformed("a call has no ", kCallClose);
    content.calls.push_back({Json(text.substr(0, close))});
    text.remove_prefix(close + kCallClose.size());
  }
}

}  // namespace

Content read_content(const Json& content, const Json& message, bool of_answer) {
  Content read;
  if (content.is_array()) {
    const std::vector<Mark> listed = read_listed_marks(message, content.size(), of_answer);
    for (size_t at = 0; at < content.size(); ++at) {
      read_part(content[at], within(read_mark(content[at], of_answer), listed[at]), read);
    }
  } else if (content.is_object()) {
    read_part(content, read_mark(content, of_answer), read);
  } else {
    read.text = as_text(content, "content");
  }
  return read;
}

Content read_words(const Json& content, std::string_view name) {
  Content read = read_content(content);
  if (!read.pictures.empty()) malformed(name, " cannot hold a picture");
  return read;
}

Content read_result(const Json& content, const Json& message) {
  const auto is_picture = [](const Json& part) { return !type_of(part).empty() && is_picture_part(part); };
  const auto is_part = [&](const Json& part) { return is_text_type(type_of(part)) || is_picture(part); };
  const bool has_parts =
      content.is_array() && !content.empty() &&
      (std::all_of(content.begin(), content.end(), is_part) || std::any_of(content.begin(), content.end(), is_picture));
  return content.is_string() || has_parts ? read_content(content, message, false) : Content{json_text(content)};
}

Content read_call_turn(const Json& content) {
  constexpr std::string_view kThoughtEnd = "</think>";
  Content read;
  if (!content.is_string()) {
    read.calls.push_back({content});
    return read;
  }
  std::string_view text = as_text(content, "content");
  if (const size_t end = text.find(kThoughtEnd);
      trimmed(text).starts_with("<think>") && end != std::string_view::npos) {
    read.text = text.substr(0, end + kThoughtEnd.size());
    text.remove_prefix(read.text.size());
  }
  if (text.find(kCallOpen) != std::string_view::npos && !Json::accept(text)) {
    read_tagged_calls(text, read);
  } else {
    read.calls.push_back({Json(text)});
  }
  return read;
}

void refuse_media_parts(const Json& content) {
  if (!content.is_array()) return;
  for (const Json& part : content) {
    if (is_picture_part(part)) continue;
    const std::string type = type_of(part);
    for (const char* medium : {"image", "audio", "video"}) {
      if (type.find(medium) != std::string::npos) refuse_type(type);
    }
    if (is_among(type, {"file", "input_file", "document"})) refuse_type(type);
    if (type == "tool_result") refuse_media_parts(part.value("content", Json()));
  }
}

}  // namespace longhaul::data::records
