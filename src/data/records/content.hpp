#pragma once

#include <string>
#include <vector>

#include "data/records/fields.hpp"

// A message's content: a string, or typed parts as OpenAI and Anthropic write them.
namespace longhaul::data::records {

struct Content {
  struct Result {
    std::string text, call_id;
  };

  std::string text, reasoning;
  std::vector<Json> calls;      // as listed_calls takes them
  std::vector<Result> results;  // of earlier calls
};

// Refuses a part of any other type by name.
Content read_content(const Json& content);

// A tool may also return any JSON value, which becomes its text.
std::string result_text(const Json& content);

// Refuses an image, a sound, a video or a file among the parts, whatever else is wrong with them.
void refuse_media_parts(const Json& content);

}  // namespace longhaul::data::records
