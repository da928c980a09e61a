#include "text/chat/dialect.hpp"

#include <algorithm>
#include <utility>

#include "text/jinja/unicode.hpp"

namespace longhaul::text {

using jinja::Kind;
using jinja::Value;

Dialect::Dialect(const Tokenizer& tokenizer, const std::string& source, SpecialTokens special)
    : tokenizer_(tokenizer), template_(source), special_(std::move(special)), added_(tokenizer.added_ids()) {
  std::ranges::sort(added_);
}

Value Dialect::render(jinja::Heap& heap, const Transcript& transcript, const Forms& forms, const Cut& cut) const {
  const bool lists_no_tools = forms.no_tools_as_list && transcript.tools().is(Kind::none);
  std::vector<jinja::Variable> variables = {
      {"messages", shape_messages(heap, transcript, forms, cut.messages, cut.with_last_thought)},
      {"tools", lists_no_tools ? heap.sequence(Kind::list) : transcript.tools()},
      {"documents", Value::none()},
      {"add_generation_prompt", Value::of_bool(cut.add_generation_prompt)}};
  const auto define = [&](std::string_view name, const std::string& token) {
    if (!token.empty()) variables.push_back({name, heap.text(token)});
  };
  define("bos_token", special_.bos);
  define("eos_token", special_.eos);
  define("pad_token", special_.pad);
  define("unk_token", special_.unk);
  variables.insert(variables.end(), transcript.variables().begin(), transcript.variables().end());
  return template_.render(heap, variables);
}

std::vector<Dialect::Marker> Dialect::markers_in(std::string_view text) const {
  const Encoding encoding = tokenizer_.encode(text);
  std::vector<Marker> markers;
  for (size_t at = 0; at < encoding.ids.size(); ++at) {
    const int32_t id = encoding.ids[at];
    const std::string_view token = token_text(text, encoding, at);
    if (!std::ranges::binary_search(added_, id) || tokenizer_.id_of(token) != id) continue;
    if (tokenizer_.is_special(id) || (token.size() > 3 && (token.starts_with('<') || token.starts_with('[')))) {
      markers.push_back({std::string(token), id, static_cast<size_t>(token.data() - text.data())});
    }
  }
  return markers;
}

std::string_view token_text(std::string_view text, const Encoding& encoding, size_t at) {
  return jinja::trim_end(jinja::trim_start(text.substr(encoding.begins[at], encoding.ends[at] - encoding.begins[at])));
}

}  // namespace longhaul::text
