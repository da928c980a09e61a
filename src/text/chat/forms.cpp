#include "text/chat/forms.hpp"

#include <algorithm>
#include <initializer_list>
#include <span>
#include <utility>
#include <vector>

#include "text/jinja/printing.hpp"
#include "text/jinja/unicode.hpp"

namespace longhaul::text {
namespace {

using jinja::Heap;
using jinja::Kind;
using jinja::Value;
using Thought = Forms::Thought;

// A copy of a dictionary with another value for a key. An undefined value removes the key.
Value with(Heap& heap, const Value& dict, std::string_view key, const Value& value) {
  std::vector<Value> entries = dict.list->items;
  size_t at = 0;
  while (at < entries.size() && entries[at].text() != key) at += 2;
  if (at == entries.size()) entries.insert(entries.end(), {heap.text(key), value});
  entries[at + 1] = value;
  const auto entry = entries.begin() + static_cast<ptrdiff_t>(at);
  if (value.is(Kind::undefined)) entries.erase(entry, entry + 2);
  return heap.sequence(Kind::dict, std::move(entries));
}

Value joined(Heap& heap, std::initializer_list<Value> parts) {
  jinja::Writer out(heap);
  for (const Value& part : parts) {
    if (part.is(Kind::string)) out.write(part);
  }
  return out.value();
}

Value typed_part(Heap& heap, std::string_view type, const Value& text) {
  return heap.sequence(Kind::dict, {heap.text("type"), heap.text(type), heap.text(type), text});
}

bool has_tags(const Value& text) {
  return jinja::find_text(text.text(), kThinkOpen) != std::string_view::npos ||
         jinja::find_text(text.text(), kThinkClose) != std::string_view::npos;
}

bool is_blank(const Value& text) { return jinja::trim_start(text.text()).empty(); }

Value calls_with_text_arguments(Heap& heap, const Value& calls) {
  std::vector<Value> shaped = iterate(heap, calls);
  for (Value& call : shaped) {
    const Value* function = call.is(Kind::dict) ? find_key(heap, call, "function") : nullptr;
    const Value* arguments =
        function != nullptr && function->is(Kind::dict) ? find_key(heap, *function, "arguments") : nullptr;
    if (arguments == nullptr || arguments->is(Kind::string)) continue;
    call = with(heap, call, "function", with(heap, *function, "arguments", to_json(heap, *arguments, {})));
  }
  return heap.sequence(Kind::list, std::move(shaped));
}

class Shaper {
 public:
  Shaper(Heap& heap, const Forms& forms, const Message& message)
      : heap_(heap), forms_(forms), message_(message), dict_(message.given), content_(message.content) {}

  void replace_content(const Value& content) {
    content_ = content;
    has_new_content_ = true;
  }

  void place_thought() {
    const bool is_tagged = message_.tagged.is(Kind::string);
    if (forms_.thought == Thought::as_given) return;
    if (forms_.thought == Thought::removed) return message_.has_calls ? omit_thought() : void();
    if (forms_.thought == Thought::tags) {
      if (is_tagged || is_blank(message_.thought)) return;
      const Value open = heap_.text("<think>\n"), close = heap_.text("\n</think>\n\n");
      return replace_content(joined(heap_, {open, message_.thought, close, message_.text}));
    }
    // A template would take further tags for the thought's own.
    if (is_tagged && forms_.keeps_tagged_thought && !has_tags(message_.thought) && !has_tags(message_.text)) return;
    omit_thought();
    if (message_.thought.size == 0 && !has_tags(message_.text)) return;
    if (forms_.thought == Thought::field) dict_ = with(heap_, dict_, forms_.thought_field, message_.thought);
    if (forms_.thought == Thought::part) parts_.push_back(typed_part(heap_, "thinking", message_.thought));
  }

  void omit_thought() {
    dict_ = with(heap_, dict_, "reasoning_content", {});
    if (message_.tagged.is(Kind::string)) replace_content(message_.text);
  }

  Value finish() {
    if (message_.has_calls && forms_.arguments_as_text) {
      dict_ = with(heap_, dict_, "tool_calls", calls_with_text_arguments(heap_, *find_key(heap_, dict_, "tool_calls")));
    }
    if (!message_.pictures.empty() && !has_new_content_) place_pictures();
    if (!parts_.empty() || (forms_.content_as_parts && content_.is(Kind::string))) {
      if (content_.size > 0 || parts_.empty()) parts_.push_back(typed_part(heap_, "text", content_));
      replace_content(heap_.sequence(Kind::list, std::move(parts_)));
    } else if (message_.has_calls && forms_.no_text_as_null && is_blank(content_)) {
      replace_content(Value::none());
    }
    return has_new_content_ ? with(heap_, dict_, "content", content_) : dict_;
  }

 private:
  // Leaves in the content what is to follow the parts.
  void place_pictures() {
    jinja::Writer out(heap_);
    size_t done = 0;
    for (const Excerpt& picture : message_.pictures) {
      const Value before = content_.substring(std::exchange(done, picture.end), picture.begin);
      if (forms_.picture_as_text.empty()) {
        if (before.size > 0) parts_.push_back(typed_part(heap_, "text", before));
        parts_.push_back(heap_.sequence(Kind::dict, {heap_.text("type"), heap_.text("image")}));
      } else {
        out.write(before);
        out.write(forms_.picture_as_text);
      }
    }
    out.write(content_.substring(done, content_.size));
    replace_content(out.value());
  }

  Heap& heap_;
  const Forms& forms_;
  const Message& message_;
  Value dict_, content_;
  bool has_new_content_ = false;
  std::vector<Value> parts_;
};

Value joined_systems(Heap& heap, std::span<const Message> systems) {
  jinja::Writer out(heap);
  for (const Message& system : systems) {
    if (&system != systems.data()) out.write("\n\n");
    if (system.content.is(Kind::string)) out.write(system.content);
  }
  return out.value();
}

}  // namespace

Value shape_messages(Heap& heap, const Transcript& transcript, const Forms& forms, size_t count,
                     bool with_last_thought) {
  const std::span<const Message> messages = std::span(transcript.messages()).first(count);
  size_t systems = 0, question = count;
  while (systems < count && messages[systems].role == Role::system) ++systems;
  for (size_t at = 0; forms.system_before_question && systems > 0 && at < count; ++at) {
    if (messages[at].role == Role::user) question = at;
  }
  const bool moves_systems = question < count, joins_systems = forms.joins_systems && systems > 1;

  std::vector<Value> shaped;
  shaped.reserve(count);
  for (size_t at = 0; at < count; ++at) {
    if (at < systems && (moves_systems || (joins_systems && at > 0))) continue;
    const Message& message = messages[at];
    Shaper shaper(heap, forms, message);
    if (at == question) {
      const Value separator = heap.text(forms.system_before_question.value_or(""));
      shaper.replace_content(joined(heap, {joined_systems(heap, messages.first(systems)), separator, message.content}));
    } else if (at == 0 && joins_systems) {
      shaper.replace_content(joined_systems(heap, messages.first(systems)));
    } else if (message.has_thought() && at + 1 == count && !with_last_thought) {
      shaper.omit_thought();
    } else if (message.has_thought()) {
      shaper.place_thought();
    }
    shaped.push_back(shaper.finish());
  }
  return heap.sequence(Kind::list, std::move(shaped));
}

}  // namespace longhaul::text
