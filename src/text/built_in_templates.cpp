#include "longhaul/text/built_in_templates.hpp"

#include "longhaul/base/text.hpp"

namespace longhaul::text {
namespace {

// Some tokenizers that never start a text with BOS give that name to another token.
constexpr const char* kConversation =
    R"jinja({{- bos_token if bos_token is defined and bos_token not in [eos_token, '<|im_start|>'] }}
{%- set tools_join_system = tools and messages[0].role == 'system' %}
{%- if tools %}
    {{- header('system') }}
    {{- messages[0].content + '\n\n' if tools_join_system }}
    {{- 'You can call these functions:\n<tools>\n' }}
    {%- for tool in tools %}
        {{- tool | tojson + '\n' }}
    {%- endfor %}
    {{- '</tools>\nWrite each call as\n<tool_call>\n{"name": NAME, "arguments": {...}}\n</tool_call>' }}
    {{- footer('system') }}
{%- endif %}
{%- for message in (messages[1:] if tools_join_system else messages) %}
    {{- header(message.role) }}
    {{- '<think>\n' + message.reasoning_content + '\n</think>\n\n' if message.reasoning_content }}
    {{- message.content or '' }}
    {%- for call in message.tool_calls or [] %}
        {{- '\n' if message.content or not loop.first }}
        {%- set written = {'name': call.function.name, 'arguments': call.function.arguments} %}
        {{- '<tool_call>\n' + written | tojson + '\n</tool_call>' }}
    {%- endfor %}
    {{- footer(message.role) }}
{%- endfor %}
{{- header('assistant') if add_generation_prompt }}
)jinja";

// `header` and `footer` are Jinja expressions of `role`.
std::string source(const char* header, const char* footer) {
  return str("{%- macro header(role) %}{{ ", header, " }}{% endmacro %}\n{%- macro footer(role) %}{{ ", footer,
             " }}{% endmacro %}\n", kConversation);
}

}  // namespace

std::string BuiltInTemplate::missing_token(const Tokenizer& tokenizer, const SpecialTokens& special) const {
  for (const std::string& marker : markers) {
    if (!tokenizer.id_of(marker)) return marker;
  }
  return markers.empty() && (special.eos.empty() || !tokenizer.id_of(special.eos)) ? "eos_token" : "";
}

const std::vector<BuiltInTemplate>& built_in_templates() {
  static const std::vector<BuiltInTemplate> all{
      {"chatml", source(R"('<|im_start|>' + role + '\n')", R"('<|im_end|>\n')"), {"<|im_start|>", "<|im_end|>"}},
      {"llama3",
       source(R"('<|start_header_id|>' + role + '<|end_header_id|>\n\n')", "'<|eot_id|>'"),
       {"<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"}},
      {"plain", source(R"(role | capitalize + ':\n')", R"((eos_token if role == 'assistant' else '') + '\n\n')")},
      {"raw", source("''", "eos_token if role == 'assistant'")}};
  return all;
}

}  // namespace longhaul::text
