#pragma once

#include <string>
#include <vector>

#include "data/records/pictures.hpp"

// A message's content: a string, or typed parts as OpenAI and Anthropic write them.
namespace longhaul::data::records {

struct Content {
  struct Result {
    std::string text, call_id;
    Mark mark;
    std::vector<PicturePart> pictures;
  };
  struct Call {
    Json json;  // as listed_calls takes it
    Mark mark;
  };

  std::string text, reasoning;
  std::vector<Call> calls;
  std::vector<Result> results;    // of earlier calls
  std::vector<MarkedPart> parts;  // those with a mark of their own
  std::vector<PicturePart> pictures;
};

// Refuses a part of any other type by name. `message` may hold lists of marks, with one for each part.
Content read_content(const Json& content, const Json& message = {}, bool of_answer = true);

// The same where a picture has no place, as in reasoning.
Content read_words(const Json& content, std::string_view name);

// A tool may also return any JSON value, which becomes its text.
Content read_result(const Json& content, const Json& message = {});

// A turn of calls: their JSON, after any thought, or else text with calls in <tool_call> tags.
Content read_call_turn(const Json& content);

// Refuses a sound, a video or a file among the parts, whatever else is wrong with them.
void refuse_media_parts(const Json& content);

}  // namespace longhaul::data::records
