#include "data/records/pictures.hpp"

#include <algorithm>
#include <tuple>
#include <utility>

#include "data/pictures/base64.hpp"
#include "data/pictures/header.hpp"
#include "data/readers/bytes.hpp"
#include "data/readers/list_cell.hpp"

namespace longhaul::data::records {
namespace {

constexpr std::string_view kTag = "<image>";
constexpr size_t kLongestPath = 4096, kShownBytes = 200;

GivenPicture held_as(std::string_view base64) {
  std::optional<std::string> bytes = pictures::from_base64(base64);
  if (!bytes || bytes->empty()) pictures::broken("it is not valid base64");
  return {.held = SharedBytes(std::move(*bytes))};
}

// Base64 of a JPEG starts with /9j/, as a path might; but a path mostly has a dot.
bool is_base64(std::string_view text) {
  if (text.size() > kLongestPath) return true;
  constexpr size_t kDigitsOfSignature = 16;
  const std::optional<std::string> start = pictures::from_base64(text.substr(0, kDigitsOfSignature));
  return start && pictures::codec_of(*start) && text.find('.') == std::string_view::npos;
}

GivenPicture from_text(std::string_view text) {
  if (text.starts_with("data:") && text.find(',') != std::string_view::npos) {
    return held_as(text.substr(text.find(',') + 1));
  }
  if (text.starts_with("file://")) return {.path = std::string(text.substr(text.find("//") + 2))};
  if (const size_t end = text.find("://"); end != std::string_view::npos && text.find('/') > end) {
    refuse("the picture ", text.substr(0, kShownBytes),
           " is a URL, and compute nodes have no network; download it, and give its path");
  }
  return is_base64(text) ? held_as(text) : GivenPicture{.path = std::string(text)};
}

// A string, or an object such as Hugging Face datasets' {bytes, path}, OpenAI's {url} or Anthropic's {data}.
GivenPicture from_value(const Json& value) {
  if (value.is_string()) return from_text(as_text(value, "a picture"));
  if (const Json* bytes = filled_field(value, {"bytes", "data", "base64"})) {
    if (bytes->is_number()) throw pictures::BadPicture(pictures::kUnknownCodec, pictures::kUnknownCodecFix);
    const bool is_bare = bytes->is_string() && !as_text(*bytes, "bytes").starts_with("data:");
    return is_bare ? held_as(as_text(*bytes, "bytes")) : from_value(*bytes);
  }
  const Json* inner = filled_field(value, {"path", "url", "image", "image_url", "source", "value"});
  if (inner == nullptr) malformed("a picture must be a path, base64, or an object with bytes or a path");
  return from_value(*inner);
}

// In a table, a list is text.
Json listed_values(const Json& record) {
  for (const std::string_view name : {"images", "image"}) {
    const Json* given = filled_field(record, {name});
    if (given == nullptr) continue;
    Json list = *given;
    if (given->is_string()) {
      const std::string& text = as_text(*given, name);
      if (is_among(text, {"{}", "null", "none", "nan"})) continue;
      if (Json cell = text.starts_with('[') ? list_in_cell(text) : Json(); cell.is_array()) list = std::move(cell);
    }
    if (!list.is_array()) return Json::array({std::move(list)});
    if (!list.empty()) return list;
  }
  return Json::array();
}

void refuse_picture_parts(const Json& value, std::string_view why) {
  if (value.is_array()) {
    for (const Json& item : value) refuse_picture_parts(item, why);
  } else if (is_picture_part(value)) {
    const Json* type = filled_field(value, {"type"});
    refuse("content of type ", type != nullptr ? as_text(*type, "type") : "image", " is not supported; ", why);
  } else if (const Json* content = field(value, {"content", "value"})) {
    refuse_picture_parts(*content, why);
  }
}

struct Place {
  text::Excerpt bytes;
  std::optional<GivenPicture> picture;
};

std::string_view content_of(const Chat& chat, size_t message) {
  return as_text(chat.request.messages->at(message).at("content"), "content");
}

std::vector<Place> tags_in(const Chat& chat, bool of_answers) {
  std::vector<Place> tags;
  for (size_t message = 0; message < chat.losses.size(); ++message) {
    if (chat.losses[message].is_answer() != of_answers) continue;
    const std::string_view content = content_of(chat, message);
    for (size_t at = content.find(kTag); at != std::string_view::npos; at = content.find(kTag, at + 1)) {
      tags.push_back({.bytes = {.message = static_cast<int32_t>(message), .begin = at, .end = at + kTag.size()}});
    }
  }
  return tags;
}

// Within a sentence, the word may be meant as it stands.
bool is_surely_a_tag(const Chat& chat, const text::Excerpt& tag) {
  const std::string_view content = content_of(chat, tag.message);
  return chat.losses[tag.message].role == "user" &&
         (content.find_first_not_of(kBlanks) == tag.begin || content.find_last_not_of(kBlanks) + 1 == tag.end);
}

[[noreturn]] void reject_count(size_t places, std::string_view kind, size_t pictures) {
  throw BadRecord(
      "its pictures do not match their places",
      str("it has ", counted(static_cast<int64_t>(places), kind), " for ",
          counted(static_cast<int64_t>(pictures), "picture"), " in images; the key columns renames fields"));
}

[[noreturn]] void reject_in_answer() {
  throw BadRecord("a picture stands in an answer", "the model reads pictures, but cannot write them");
}

// As in ms-swift, pictures that have no tag come first, and start the first question.
std::vector<Place> tags_for(size_t pictures, Chat& chat) {
  std::vector<Place> tags = tags_in(chat, false);
  if (tags.size() > pictures) reject_count(tags.size(), "<image> tag", pictures);
  if (tags.size() == pictures) return tags;
  const auto question = std::ranges::find(chat.losses, "user", &MessageLoss::role);
  if (question == chat.losses.end() || !tags_in(chat, true).empty()) reject_in_answer();
  if (!tags.empty()) {
    chat.remarks.push_back({"it has more pictures than <image> tags", "the first ones start its first question"});
  }
  tags.insert(tags.begin(), pictures - tags.size(),
              Place{.bytes = {.message = static_cast<int32_t>(question - chat.losses.begin())}});
  return tags;
}

}  // namespace

bool is_picture_part(const Json& part) {
  const Json* type = filled_field(part, {"type"});
  if (type == nullptr) return field(part, {"role", "from"}) == nullptr && filled_field(part, {"image", "image_url"});
  return type->is_string() && is_among(as_text(*type, "type"), {"image", "image_url", "input_image"});
}

std::optional<GivenPicture> picture_of_part(const Json& part) {
  const Names sources{"image", "image_url", "url", "path", "source", "value", "bytes", "data", "base64"};
  return filled_field(part, sources) != nullptr ? std::optional(from_value(part)) : std::nullopt;
}

std::vector<GivenPicture> listed_pictures(const Json& record) {
  std::vector<GivenPicture> listed;
  for (const Json& value : listed_values(record)) listed.push_back(from_value(value));
  return listed;
}

void refuse_pictures(const Json& record, std::string_view why) {
  refuse_fields(record, {"image", "images"}, why);
  for (const std::string_view name : {"messages", "conversations", "conversation", "prompt", "query"}) {
    if (const Json* turns = field(record, {name})) refuse_picture_parts(*turns, why);
  }
}

void place_pictures(const Json& record, std::vector<PicturePart> parts, Chat& chat) {
  std::vector<GivenPicture> listed = listed_pictures(record);
  std::vector<Place> places;
  size_t empty_parts = 0;
  for (PicturePart& part : parts) {
    if (chat.losses[part.message].is_answer()) reject_in_answer();
    empty_parts += part.own ? 0 : 1;
    places.push_back(
        {.bytes = {.message = part.message, .begin = part.at, .end = part.at}, .picture = std::move(part.own)});
  }
  if (empty_parts > 0 || (!parts.empty() && tags_in(chat, false).empty())) {
    if (empty_parts != listed.size()) reject_count(empty_parts, "empty image part", listed.size());
  } else if (!listed.empty()) {
    std::ranges::move(tags_for(listed.size(), chat), std::back_inserter(places));
  } else if (parts.empty()) {
    const std::vector<Place> tags = tags_in(chat, false);
    const auto is_tag = [&](const Place& tag) { return is_surely_a_tag(chat, tag.bytes); };
    if (std::ranges::any_of(tags, is_tag)) reject_count(tags.size(), "<image> tag", 0);
    if (!tags.empty())
      chat.remarks.push_back({"it has <image> in its text, but no picture", "that is trained as text"});
  }

  std::ranges::stable_sort(places, {}, [](const Place& place) {
    return std::tuple(place.bytes.message, place.bytes.begin, place.bytes.end);
  });
  auto next = listed.begin();
  for (Place& place : places) {
    if (const auto& before = chat.request.pictures;
        !before.empty() && before.back().message == place.bytes.message && before.back().end > place.bytes.begin) {
      malformed("an image part stands within an <image> tag");
    }
    chat.request.pictures.push_back(place.bytes);
    chat.pictures.push_back(std::move(place.picture ? *place.picture : *next++));
  }
}

}  // namespace longhaul::data::records
