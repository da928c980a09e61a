#include "longhaul/text/chat_encoder.hpp"

#include "longhaul/base/error.hpp"

#include "text/chat_json.hpp"
#include "text/chat_turns.hpp"
#include "text/jinja/template.hpp"
#include "text/jinja/unicode.hpp"

namespace longhaul::text {
namespace {

using jinja::Heap;
using jinja::Kind;
using jinja::Value;

bool is_from_assistant(Heap& heap, const Value& message) {
  const Value* role = find_key(heap, message, "role");
  return role != nullptr && role->is(Kind::string) && role->text() == "assistant";
}

bool has_content(Heap& heap, const Value& message) {
  const Value* content = find_key(heap, message, "content");
  return content != nullptr && content->is(Kind::string) && !jinja::trim_start(content->text()).empty();
}

// The bytes of an empty thought at the start of an answer, with the white space around it. Where the prompt opens the
// thought, the answer has only the closing tag.
size_t empty_think_size(std::string_view answer) {
  constexpr std::string_view kOpen = "<think>", kClose = "</think>";
  std::string_view rest = jinja::trim_start(answer);
  if (rest.starts_with(kOpen)) rest = jinja::trim_start(rest.substr(kOpen.size()));
  return rest.starts_with(kClose) ? answer.size() - jinja::trim_start(rest.substr(kClose.size())).size() : 0;
}

// One template, and what two sample exchanges show of how it writes an assistant's turn.
class Format {
 public:
  Format(const Tokenizer& tokenizer, const std::string& source, SpecialTokens special)
      : tokenizer_(tokenizer), template_(source), special_(std::move(special)) {
    for (const char* opening : {"", R"({"role": "system", "content": "Be brief"},)"}) {
      try {
        learn_style(opening);
        obstacle_.clear();
        return;
      } catch (const InputError& error) {
        if (obstacle_.empty()) obstacle_ = error.what();
      }
    }
  }

  Value render(Heap& heap, const Value& messages, const Value& tools, bool add_generation_prompt) const {
    std::vector<jinja::Variable> variables = {{"messages", messages},
                                              {"tools", tools},
                                              {"documents", Value::none()},
                                              {"add_generation_prompt", Value::of_bool(add_generation_prompt)}};
    const auto define = [&](std::string_view name, const std::string& token) {
      if (!token.empty()) variables.push_back({name, heap.text(token)});
    };
    define("bos_token", special_.bos);
    define("eos_token", special_.eos);
    define("pad_token", special_.pad);
    define("unk_token", special_.unk);
    return template_.render(heap, variables);
  }

  EncodedChat encode(Heap& heap, const Value& messages, const Value& tools) const {
    const Turns turns(render(heap, messages, tools, false), messages.size);
    if (!obstacle_.empty()) refuse("cannot find the assistant's turns in a plain conversation: ", obstacle_);
    Encoding encoding = tokenizer_.encode(turns.text());
    const size_t count = encoding.ids.size();
    EncodedChat chat{{}, std::vector<int32_t>(count, -1), std::vector<int32_t>(count, -1), std::vector<bool>(count)};

    std::vector<bool> is_answer(messages.size), is_shown(messages.size);
    for (int32_t message = 0; message < static_cast<int32_t>(messages.size); ++message) {
      is_answer[message] = is_from_assistant(heap, messages.items()[message]);
      if (!is_answer[message]) continue;
      const ByteSpan span = turns.answer(message, style_);
      const size_t thought = empty_think_size(turns.text().substr(span.begin, span.end - span.begin));
      for_each_token(turns.text(), encoding, span, [&](size_t at) {
        chat.message_of[at] = message;
        chat.in_empty_think[at] = encoding.ends[at] <= span.begin + thought;
      });
    }
    for (const Turns::Piece& piece : turns.pieces()) {
      const int32_t source = piece.origin.source;
      chat.shows_tools = chat.shows_tools || source == jinja::Origin::tools;
      if (source < 0 || is_answer[source]) continue;
      is_shown[source] = true;
      for_each_token(turns.text(), encoding, piece, [&](size_t at) { chat.other_message_of[at] = source; });
    }
    for (int32_t message = 0; message < static_cast<int32_t>(messages.size); ++message) {
      if (!is_answer[message] && !is_shown[message] && has_content(heap, messages.items()[message])) {
        chat.left_out.push_back(message);
      }
    }
    chat.ids = std::move(encoding.ids);
    return chat;
  }

  std::optional<int32_t> end_of_turn() const { return tokenizer_.id_of(style_.end_of_turn); }

 private:
  static std::string_view token_text(std::string_view text, const Encoding& encoding, size_t at) {
    return jinja::trim_end(
        jinja::trim_start(text.substr(encoding.begins[at], encoding.ends[at] - encoding.begins[at])));
  }

  static bool is_within(std::string_view text, const Encoding& encoding, size_t at, const ByteSpan& span) {
    const std::string_view token = token_text(text, encoding, at);
    const size_t begin = token.data() - text.data();
    return begin < span.end && begin + token.size() > span.begin;
  }

  // A token that straddles an edge holds some of the span, unless it is a marker that swallowed white space.
  template <class Visit>
  void for_each_token(std::string_view text, const Encoding& encoding, const ByteSpan& span, Visit visit) const {
    if (span.begin == span.end) return;
    size_t at = std::ranges::upper_bound(encoding.ends, span.begin) - encoding.ends.begin();
    for (; at < encoding.ids.size() && encoding.begins[at] < span.end; ++at) {
      const bool straddles = encoding.begins[at] < span.begin || encoding.ends[at] > span.end;
      if (!straddles || !tokenizer_.is_special(encoding.ids[at]) || is_within(text, encoding, at, span)) visit(at);
    }
  }

  // Both an earlier and a last answer are sampled, because templates treat them differently.
  void learn_style(const std::string& opening) {
    const std::string question = R"({"role": "user", "content": "Question"})";
    const std::string exchange = question + R"(, {"role": "assistant", "content": "Answer"})";
    Heap heap;
    const Value messages = parse_messages(heap, str("[", opening, exchange, ",", exchange, "]"));
    const Turns turns(render(heap, messages, Value::none(), false), messages.size);
    const int32_t last = static_cast<int32_t>(messages.size) - 1, earlier = last - 2;
    if (!turns.own_text(earlier) || !turns.own_text(last)) {
      refuse("the chat template must write each message's content in a loop over `messages`");
    }
    const Value prompt = render(heap, parse_messages(heap, str("[", opening, question, "]")), Value::none(), true);
    style_.header = find_header(turns, earlier, prompt.text());

    const size_t answered = turns.own_text(earlier)->end;
    const std::string_view closing = turns.text().substr(answered, turns.whole(earlier)->end - answered);
    const bool closes_with_eos = !special_.eos.empty() && closing.find(special_.eos) != std::string_view::npos;
    style_.end_of_turn = closes_with_eos ? special_.eos : first_marker(turns.text().substr(turns.own_text(last)->end));
    if (style_.end_of_turn.empty()) style_.end_of_turn = first_marker(closing);
  }

  // What precedes the answer, less what the model must write itself: its reasoning, and all after the prompt.
  static std::string find_header(const Turns& turns, int32_t message, std::string_view prompt) {
    const size_t begin = turns.whole(message)->begin, end = turns.own_text(message)->begin;
    std::string_view header = jinja::trim_start(turns.text().substr(begin, end - begin));
    const size_t header_begin = end - header.size();
    if (prompt.size() > header_begin && turns.text().starts_with(prompt)) {
      header = header.substr(0, prompt.size() - header_begin);
    }
    return std::string(header.substr(0, std::min(header.find("<think>"), header.find("</think>"))));
  }

  // The first special token, or else the first that looks like one: not every tokenizer flags its own.
  std::string first_marker(std::string_view text) const {
    const Encoding encoding = tokenizer_.encode(text);
    std::string_view lookalike;
    for (size_t at = 0; at < encoding.ids.size(); ++at) {
      const std::string_view token = token_text(text, encoding, at);
      if (tokenizer_.id_of(token) != encoding.ids[at]) continue;
      if (tokenizer_.is_special(encoding.ids[at])) return std::string(token);
      if (lookalike.empty() && token.size() > 3 && token.starts_with('<') && token.ends_with('>')) lookalike = token;
    }
    return std::string(lookalike);
  }

  const Tokenizer& tokenizer_;
  jinja::Template template_;
  SpecialTokens special_;
  TurnStyle style_;
  std::string obstacle_;  // why the style is unknown; such a template can still render
};

}  // namespace

struct ChatEncoder::Parts {
  Parts(const Tokenizer& tokenizer, const std::string& source, const SpecialTokens& special,
        const std::optional<std::string>& tool_use_source)
      : plain(tokenizer, source, special) {
    if (tool_use_source) tool_use.emplace(tokenizer, *tool_use_source, special);
  }

  const Format& format_for(const Value& tools) const { return tool_use && !tools.is(Kind::none) ? *tool_use : plain; }

  Format plain;
  std::optional<Format> tool_use;
};

ChatEncoder::ChatEncoder(const Tokenizer& tokenizer, const std::string& template_source, const SpecialTokens& special,
                         const std::optional<std::string>& tool_use_source)
    : parts_(std::make_unique<Parts>(tokenizer, template_source, special, tool_use_source)) {}

ChatEncoder::~ChatEncoder() = default;

std::string ChatEncoder::render(std::string_view messages, std::string_view tools, bool add_generation_prompt) const {
  Heap heap;
  const Value offered = parse_tools(heap, tools), conversation = parse_messages(heap, messages);
  return std::string(parts_->format_for(offered).render(heap, conversation, offered, add_generation_prompt).text());
}

EncodedChat ChatEncoder::encode(std::string_view messages, std::string_view tools) const {
  Heap heap;
  const Value offered = parse_tools(heap, tools);
  return parts_->format_for(offered).encode(heap, parse_messages(heap, messages), offered);
}

std::optional<int32_t> ChatEncoder::end_of_turn() const { return parts_->plain.end_of_turn(); }

}  // namespace longhaul::text
