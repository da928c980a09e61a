#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "text/chat/dialect.hpp"
#include "text/chat/proof.hpp"

namespace longhaul::text {

// A made-up conversation, rendered to see what the template does. A letter of `script` stands for a message:
//   S  system    Q  question    A  answer            T  answer with reasoning    G  the same, in tags
//   C  a call    P  two calls   D  reasoned call     R  a result                 p, r  as P and R, without ids
//   I  a question that starts with a picture
// Messages are counted from the script's first, also where `setting` puts a system message before it.
class Trial {
 public:
  struct Setting {
    const Dialect& dialect;
    ChatRequest::Part variables;
    bool with_system = false, with_tools = false;
  };

  static constexpr std::string_view kThought = "Thought", kAnswer = "Answer", kArgument = "port", kId = "callid000";

  // Throws what the template does.
  Trial(const Setting& setting, const Forms& forms, std::string_view script, bool add_generation_prompt = false);

  std::string_view text() const { return turns_.text(); }
  bool has(std::string_view part) const { return text().find(part) != std::string_view::npos; }
  const Arrival& arrival(size_t message) const { return proof_.of(skipped_ + message); }
  bool shows(size_t message) const { return arrival(message).any_lost() == nullptr; }
  Answer answer(size_t message, const TurnStyle& style) const { return turns_.answer(skipped_ + message, style); }

  // Empty where the template wrote nothing of the kind.
  ByteSpan whole(size_t message) const { return turns_.whole(skipped_ + message).value_or(ByteSpan()); }
  ByteSpan own_text(size_t message) const { return turns_.own_text(skipped_ + message).value_or(ByteSpan()); }

  std::string_view between(size_t begin, size_t end) const { return begin < end ? turns_.text_of({begin, end}) : ""; }
  std::string_view turn(size_t message) const { return turns_.text_of(whole(message)); }
  std::string_view closing(size_t message) const { return between(own_text(message).end, whole(message).end); }
  std::string_view after(size_t message) const { return text().substr(whole(message).end); }

 private:
  size_t skipped_;
  ChatRequest request_;
  Transcript transcript_;
  jinja::Heap heap_;
  Turns turns_;
  Proof proof_;
};

}  // namespace longhaul::text
