#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>

#include "longhaul/data/record.hpp"

#include "base/json.hpp"

// A record's JSON and its fields. Tables have no absent fields and no lists, so a null counts as absent, and a list or
// an object may come as JSON text. Faults are BadRecords.
namespace longhaul::data::records {

constexpr const char* kNoAnswer = "no answer";  // the reason of a record that has only a question

using Names = std::initializer_list<std::string_view>;

template <class... Parts>
[[noreturn]] void malformed(const Parts&... parts) {
  throw BadRecord("malformed", str(parts...));
}

// `field` names the string that held the JSON; it is empty for the record itself. An integer beyond 64 bits becomes a
// binary value that holds its digits.
Json parse_json(std::string_view text, std::string_view field);
// The record's object.
Json fields_of(const RawRecord& raw);
// With the separators of Python's json.dumps, which templates and servers use too.
std::string json_text(const Json& value);
// A string is parsed; any other value is itself.
Json unquoted(const Json& value, std::string_view field);

// Whether `key`, without case and surrounding spaces, is one of these lower-case names.
bool is_among(std::string_view key, Names names);
bool is_blank(const Json& value);

// The first of these fields that the object has, or null. An exact name wins over one in another case.
const Json* field(const Json& object, Names names);
// The same among the fields that are not blank.
const Json* filled_field(const Json& object, Names names);
// A filled field, unquoted, unless that leaves it blank.
std::optional<Json> unquoted_field(const Json& object, Names names);
const Json& required_field(const Json& object, Names names, std::string_view owner);

const std::string& as_text(const Json& value, std::string_view name);
Json as_list(const Json& value, std::string_view name);

// These throw an InputError, which refuses the whole dataset.
void refuse_fields(const Json& object, Names names, std::string_view fix);
void refuse_audio_and_video(const Json& object);
void refuse_media(const Json& message_or_part);  // whose pictures would be parts of the content

}  // namespace longhaul::data::records
