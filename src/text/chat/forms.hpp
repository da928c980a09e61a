#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "text/chat/transcript.hpp"

namespace longhaul::text {

// The shape in which one template takes a conversation. Reshaping keeps the origin of every byte.
struct Forms {
  enum class Thought : uint8_t {
    as_given,
    field,    // of the message, named `thought_field`
    part,     // of the content, with the type `thinking`
    tags,     // at the start of the content
    removed,  // by the template, even from the last answer
  };

  Thought thought = Thought::as_given;
  std::string_view thought_field;
  bool keeps_tagged_thought = true;  // because the template writes it as it writes a field or a part

  bool content_as_parts = false, no_tools_as_list = false;
  bool arguments_as_text = false, no_text_as_null = false;  // beside calls
  bool joins_systems = false;
  std::string picture_as_text;  // for a template that does not write parts of the type `image`
  // For a template that puts the system message before the last question, but only in a prompt.
  std::optional<std::string> system_before_question;
};

// The first `count` messages, with or without the last one's thought.
jinja::Value shape_messages(jinja::Heap& heap, const Transcript& transcript, const Forms& forms, size_t count,
                            bool with_last_thought);

}  // namespace longhaul::text
