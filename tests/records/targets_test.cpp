#include <gmock/gmock.h>

#include "longhaul/data/record_encoder.hpp"

#include "records/quoted.hpp"
#include "support/scratch.hpp"

namespace longhaul::data {
namespace {

using test::Cases;
using testing::AllOf;
using testing::HasSubstr;
using testing::StartsWith;

// Short turns, so that the cases fit on a line. `$` stands for the tiny model's EOS token.
std::string turns(const std::string& body) {
  return "{% for m in messages %}{{ m.role[0] }}:" + body + "{{ eos_token }}{% endfor %}";
}
const std::string kTurns = turns("{{ m.content }}");

std::string say(const std::string& role, const std::string& content, const std::string& more = "") {
  return str("{'role': '", role, "', 'content': '", content, "'", more.empty() ? "" : ", ", more, '}');
}

std::string chat(const std::vector<std::string>& messages) { return str("{'messages': [", join(messages), "]}"); }

class Targets : public testing::Test {
 protected:
  Targets() {
    std::filesystem::copy(LONGHAUL_INPUTS "/tiny-model", model_.directory);
    config_.chat_template = kTurns;
  }

  // The text with the targets in brackets, each span followed by its weight if there are weights; then any remarks.
  std::string marked(const std::string& json, const std::string& loss_scale = "default") {
    config_.loss_scale = loss_scale;
    return test::outcome([&] {
      const EncodedRecord record = RecordEncoder(config_, model_).encode({.json = test::quoted_json(json)});
      std::string text;
      for (const Sample& sample : record.samples) text += (text.empty() ? "" : " // ") + spelled(sample);
      for (const Remark& remark : record.remarks) text += " ! " + remark.reason;
      return text;
    });
  }

  std::string spelled(const Sample& sample) const {
    const text::Tokenizer tokenizer(model_.directory);
    std::string text;
    float open = 0;
    for (int64_t at = 0; at <= sample.size(); ++at) {
      const bool is_target = at < sample.size() && sample.labels[at] != kNoLabel;
      const float weight = !is_target ? 0 : sample.weights.empty() ? 1 : sample.weights[at];
      if (weight != open && open != 0) text += sample.weights.empty() ? "]" : str(']', open);
      if (weight != open && weight != 0) text += '[';
      open = weight;
      if (at == sample.size()) break;
      EXPECT_EQ(is_target, weight > 0);
      const std::string token = tokenizer.decode({&sample.tokens[at], 1});
      text += token == "<|im_end|>" ? "$" : token;
    }
    return text;
  }

  test::Scratch scratch_;
  ModelFacts model_{scratch_.path() / "model", 384, 128};
  RunConfig config_ = default_config();
};

const std::string kAsk = say("user", "Q"), kAnswer = say("assistant", "A");

TEST_F(Targets, LossScaleChoosesTheMessages) {
  const std::string json = chat({say("system", "S"), kAsk, kAnswer, kAsk, kAnswer, say("tool", "T"), kAnswer, kAnswer});
  EXPECT_EQ(marked(json), "s:S$u:Q$a:[A$]u:Q$a:[A$]t:T$a:[A$]a:[A$]");
  EXPECT_EQ(marked(json, "last_round"), "s:S$u:Q$a:A$u:Q$a:A$t:T$a:[A$]a:[A$]");
  EXPECT_EQ(marked(json, "all"), "s[:S$u:Q$a:A$u:Q$a:A$t:T$a:A$a:A$]");
  EXPECT_EQ(marked(chat({kAsk, kAnswer, kAsk, kAnswer, kAsk}), "last_round"), "u:Q$a:A$u:Q$a:[A$]u:Q$");
  EXPECT_EQ(marked(chat({kAsk}), "all"), "u[:Q$]");
  EXPECT_THAT(marked(chat({kAsk}), "last_round"), HasSubstr("no target: it has no assistant message"));
}

TEST_F(Targets, OnlyAnEmptyThoughtAtTheStartIsIgnored) {
  for (const auto& [answer, wanted] : Cases{
           {R"(<think>\n\n</think>\n\nA)", "<think>\n\n</think>\n\n[A$]"},
           {" <think></think>", " <think></think>[$]"},
           {R"(</think>\nA)", "</think>\n[A$]"},
           {"<think>R</think>A", "[<think>R</think>A$]"},
           {"A<think></think>", "[A<think></think>$]"},
           {"<think> ", "[<think> $]"},
       }) {
    for (const char* key : {"ignore_empty_think", "default+ignore_empty_think", "last_round+ignore_empty_think"}) {
      EXPECT_EQ(marked(chat({kAsk, say("assistant", answer)}), key), "u:Q$a:" + wanted) << key;
    }
  }
  const std::string empty = "<think></think>A", json = chat({say("user", empty), say("assistant", empty)});
  EXPECT_EQ(marked(json), "u:<think></think>A$a:[<think></think>A$]");
  EXPECT_EQ(marked(json, "all+ignore_empty_think"), "u[:<think></think>A$a:]<think></think>[A$]");
  EXPECT_EQ(marked(chat({say("assistant", empty, "'loss_scale': 2")}), "ignore_empty_think"), "a:[<think></think>A$]2");
  EXPECT_EQ(marked(chat({say("assistant", empty, "'weight': 1")}), "ignore_empty_think"), "a:<think></think>[A$]");
}

TEST_F(Targets, AMessageOverridesTheKey) {
  const auto first_has = [](const std::string& field) { return chat({say("assistant", "A", field), kAsk, kAnswer}); };
  for (const char* field : {"'loss': false", "'loss': 0", "'train': false", "'weight': 0", "'loss_scale': 0"}) {
    EXPECT_EQ(marked(first_has(field)), "a:A$u:Q$a:[A$]") << field;
    EXPECT_EQ(marked(first_has(field), "all"), "a[:]A$[u:Q$a:A$]") << field;
  }
  EXPECT_EQ(marked(first_has("'loss': true"), "last_round"), "a:[A$]u:Q$a:[A$]");
  EXPECT_EQ(marked(first_has("'loss_scale': 0.25")), "a:[A$]0.25u:Q$a:[A$]1");
  EXPECT_EQ(marked(first_has("'weight': 3")), "a:[A$]3u:Q$a:[A$]1");
  EXPECT_EQ(marked(first_has("'loss_scale': 2"), "last_round"), "a:A$u:Q$a:[A$]");
  EXPECT_EQ(marked(first_has("'loss_scale': 2, 'loss': true"), "last_round"), "a:[A$]2u:Q$a:[A$]1");
  EXPECT_THAT(marked(chat({kAsk, say("assistant", "A", "'loss': false")})), HasSubstr("its answers are masked"));
}

TEST_F(Targets, SettingsStayWithTheirMessageWhenASystemMessageIsAdded) {
  config_.system = "S";
  EXPECT_EQ(marked(chat({kAsk, say("assistant", "A", "'loss': false"), kAsk, kAnswer})), "s:S$u:Q$a:A$u:Q$a:[A$]");
}

TEST_F(Targets, OtherRolesSettingsApplyToTheirOwnText) {
  const auto asked_with = [](const std::string& field) { return chat({say("user", "Q", field), kAnswer}); };
  EXPECT_EQ(marked(asked_with("'loss': true, 'loss_scale': 0.5")), "u:[Q]0.5$a:[A$]1");
  EXPECT_EQ(marked(asked_with("'loss': false"), "all"), "u[:]Q[$a:A$]");
  EXPECT_EQ(marked(asked_with("'weight': 0")), "u:Q$a:[A$]");
  EXPECT_THAT(marked(asked_with("'weight': 1")), StartsWith("refused: a user message has a weight"));
}

TEST_F(Targets, PartsAndRangesHaveMarksOfTheirOwn) {
  const auto answering = [&](const std::string& fields) {
    return marked(chat({kAsk, "{'role': 'assistant', " + fields + "}"}));
  };
  for (const char* fields : {
           "'content': [{'type': 'text', 'text': 'X', 'train': false}, {'type': 'text', 'text': 'A'}]",
           "'content': [{'type': 'text', 'value': 'X', 'weight': 0}, {'type': 'text', 'value': 'A', 'weight': 1}]",
           "'content': ['X', 'A'], 'loss': [false, null]",
           "'content': ['X', 'A'], 'loss_scale': [0, 1]",
           "'content': 'XA', 'train_detail': [{'begin_offset': 1, 'end_offset': 1, 'train': true}]",
       }) {
    EXPECT_EQ(answering(fields), "u:Q$a:X[A$]") << fields;
  }
  EXPECT_EQ(answering("'content': ['A', {'text': 'X', 'loss_scale': 2}]"), "u:Q$a:[A]1[X]2[$]1");
  EXPECT_THAT(answering("'content': 'A', 'reasoning_content': [{'text': 'X', 'train': false}]"), HasSubstr("]X["));
  EXPECT_THAT(answering("'content': [{'type': 'thinking', 'thinking': ['R', {'text': 'X', 'train': false}]}, 'A']"),
              HasSubstr("R]X["));
  for (const char* fields : {"'content': [{'text': 'X', 'train': false}]", "'content': 'X', 'loss_weight': 0.0",
                             "'content': [{'text': 'X', 'train': true}], 'training': false"}) {
    EXPECT_EQ(answering(fields), "dropped, no target: its answers are masked") << fields;
  }
  EXPECT_EQ(marked(chat({"{'role': 'user', 'content': ['X', {'text': 'Q', 'train': true}]}", kAnswer})),
            "u:X[Q]$a:[A$]");
}

TEST_F(Targets, ACallAndTheTextBeforeItAreMarkedApart) {
  config_.chat_template = turns("{{ m.content }}{% for c in m.tool_calls %}({{ c.function.name }}){% endfor %}");
  const std::string call = "{'role': 'tool_call', 'content': {'name': 'Z'}";
  EXPECT_EQ(marked(chat({say("assistant", "A", "'loss': false"), call + "}"})), "a:A[(Z)$]");
  EXPECT_EQ(marked(chat({kAnswer, call + ", 'loss': false}"})), "a:[A](Z)$");
  EXPECT_EQ(
      marked(chat({say("tool_call",
                       R"(A <tool_call>{\'name\': \'Y\'}</tool_call>\n<tool_call>{\'name\': \'Z\'}</tool_call>)")})),
      "a:[A(Y)(Z)$]");
}

TEST_F(Targets, ArgumentsTakeTheFormThatTheTemplateDoesNotHarm) {
  const std::string json =
      chat({say("assistant", "", "'tool_calls': [{'name': 'f', 'arguments': {'n': 12345678901234567890123}}]")});
  for (const char* arguments : {"f.arguments | tojson", "f.arguments", "'' + f.arguments"}) {
    config_.chat_template =
        turns(str("{{ m.content }}{% for f in m.tool_calls | map(attribute='function') %}{{ f.name }}{{ ", arguments,
                  " }}{% endfor %}"));
    EXPECT_EQ(marked(json), R"(a:[f{"n": 12345678901234567890123}$])") << arguments;
  }
}

TEST_F(Targets, ReasoningThatTheTemplateRemovesGetsASampleOfItsOwn) {
  const std::string json =
      chat({kAsk, say("assistant", "<think>R</think>A"), kAsk, kAnswer, kAsk, say("assistant", "<think>S</think>B")});
  for (const char* body :
       {"{{ m.content.split('</think>')[-1] }}", "{{ m.content if loop.last else m.content.split('</think>')[-1] }}"}) {
    config_.chat_template = turns(body);
    EXPECT_EQ(marked(json), "u:Q$a:[<think>R</think>A$] // u:Q$a:A$u:Q$a:[A$]u:Q$a:[<think>S</think>B$]");
    EXPECT_EQ(marked(json, "last_round"), "u:Q$a:A$u:Q$a:A$u:Q$a:[<think>S</think>B$]");
    EXPECT_EQ(marked(json, "all"), "u:Q$a:[<think>R</think>A$] // u[:Q$a:]A$[u:Q$a:A$u:Q$a:<think>S</think>B$]");
  }
}

TEST_F(Targets, VariablesReachTheTemplateAndItsOwnEmptyThoughtIsMasked) {
  config_.chat_template = turns("{{ '<think></think>' if quick and m.role == 'assistant' }}{{ m.content }}");
  const std::string pair = "{'query': 'Q', 'response': 'A', 'chat_template_kwargs': ";
  EXPECT_EQ(marked(pair + "{'quick': true}}"), "u:Q$a:<think></think>[A$]");
  config_.chat_template_kwargs = R"({"quick": true})";
  EXPECT_EQ(marked(pair + "{'quick': null}}"), "u:Q$a:<think></think>[A$]");
  EXPECT_EQ(marked(pair + "{'quick': false}}"), "u:Q$a:[A$]");
  config_.chat_template_kwargs = R"({"qiuck": true})";
  EXPECT_EQ(marked(pair + "null}"), "u:Q$a:[A$] ! the chat template has no variable qiuck");
}

TEST_F(Targets, APromptsAnswersAreNotTrained) {
  const std::string json = str("{'prompt': [", kAsk, ',', kAnswer, ',', kAsk, "], 'completion': [", kAnswer, "]}");
  EXPECT_EQ(marked(json), "u:Q$a:A$u:Q$a:[A$]");
  EXPECT_EQ(marked(json, "all"), "u[:Q$a:A$u:Q$a:A$]");
}

TEST_F(Targets, PlainTextCannotTakeAMask) {
  EXPECT_EQ(marked("{'text': 'QA'}", "last_round"), "Q[A$]");
  config_.use_chat_template = false;
  EXPECT_EQ(marked(chat({say("user", "Q", "'weight': 0"), say("assistant", "A", "'loss': true")}), "all"), "Q[\nA$]");
  EXPECT_THAT(marked(chat({kAsk, kAnswer}), "last_round"), StartsWith("refused: loss_scale: last_round does not go"));
  EXPECT_THAT(marked(chat({kAsk, say("assistant", "A", "'loss_scale': 2")})),
              StartsWith("refused: loss or loss_scale on a message"));
}

TEST_F(Targets, WhatTheTemplateLeavesOutDropsTheRecord) {
  EXPECT_EQ(marked(chat({say("assistant", "A", "'reasoning': 'R'")})), "a:[<think>\nR\n</think>\n\nA$]");
  const std::string left_out = "dropped, the chat template leaves out ";
  config_.chat_template = "{{ tools[0].name if tools }}" + kTurns;
  EXPECT_THAT(marked("{'query': 'Q', 'response': 'A', 'tools': [{'name': 'f'}, {'name': 'g'}]}"),
              StartsWith("dropped"));
  config_.chat_template = turns("{{ m.tool_calls[0].function.name if m.tool_calls else m.content }}");
  for (const auto& [calls, part] :
       Cases{{"{'name': 'f'}, {'name': 'g'}", "a call"}, {"{'name': 'f', 'arguments': {'n': 1}}", "a call"}}) {
    EXPECT_THAT(marked(chat({say("assistant", "", "'tool_calls': [" + calls + "]")})), StartsWith(left_out + part));
  }
  EXPECT_THAT(marked(chat({say("assistant", "A", "'tool_calls': [{'name': 'f'}]")})),
              StartsWith(left_out + "text beside"));
  config_.chat_template = "{% set messages = messages | rejectattr('role', 'eq', 'system') %}" + kTurns;
  EXPECT_THAT(marked(chat({say("system", "S"), kAnswer})), StartsWith(left_out + "a system message"));
  EXPECT_EQ(marked(chat({say("system", " "), kAnswer})), "a:[A$]");
  config_.chat_template = "{% for m in messages %}:{{ m.content }}<|eot_id|>{% endfor %}";
  EXPECT_EQ(marked(chat({kAnswer})), ":[A<|eot_id|>$] ! the chat template ends its answers with no token");
}

TEST_F(Targets, ASystemMessageThatOnlyAPromptHasPrecedesEachAnswer) {
  config_.chat_template =
      "{% set system = messages[0].content ~ '-' if messages[0].role == 'system' %}"
      "{% set messages = messages[1 if system else 0:] %}" +
      turns("{{ system if loop.last and m.role == 'user' }}{{ m.content }}");
  EXPECT_EQ(marked(chat({say("system", "S"), kAsk, kAnswer, kAsk, kAnswer})), "u:S-Q$a:[A$] // u:Q$a:A$u:S-Q$a:[A$]");
}

TEST_F(Targets, AResultMayBeReadAsANumberOrShownOnlyInItsOwnRound) {
  const std::string json = chat({kAsk, say("tool", "22"), kAnswer, kAsk, kAnswer});
  config_.chat_template = turns("{{ m.content | int if m.role == 'tool' else m.content }}");
  EXPECT_EQ(marked(json), "u:Q$t:22$a:[A$]u:Q$a:[A$]");
  EXPECT_THAT(marked(chat({say("tool", "2.5"), kAnswer})), HasSubstr("leaves out a tool's result"));
  config_.chat_template = turns("{{ m.content if m.role != 'tool' or loop.revindex < 3 }}");
  EXPECT_EQ(marked(json), "u:Q$t:22$a:[A$] // u:Q$t:$a:A$u:Q$a:[A$]");
}

TEST_F(Targets, ATemplateMayNeedToolsOrParts) {
  config_.chat_template = "{% for tool in tools %}{{ tool.name }}{% endfor %}" + kTurns;
  EXPECT_EQ(marked(chat({kAsk, kAnswer})), "u:Q$a:[A$]");
  config_.chat_template = "{{ tools[0].function.name }}" + kTurns;
  EXPECT_EQ(marked("{'query': 'Q', 'response': 'A', 'tools': [{'name': 'Z'}]}"), "Zu:Q$a:[A$]");
  config_.chat_template = turns("{% for part in m.content %}{{ part.text }}{% endfor %}");
  EXPECT_EQ(marked(chat({kAsk, kAnswer})), "u:Q$a:[A$]");
}

TEST_F(Targets, ATemplateThatWantsNineLetterIdsGetsThem) {
  config_.chat_template =
      "{{ tools[0].function.name if tools }}{% for m in messages %}{{ m.content }}{% for call in m.tool_calls %}"
      "{{ call.function.name }}"
      "{{ raise_exception('id') if call.id | length != 9 }}({{ call.id }}){% endfor %}"
      "{{ '(' + m.tool_call_id + ')' if m.role == 'tool' }}{{ eos_token }}{% endfor %}";
  const auto ids_in = [&](const std::vector<std::string>& messages) {
    const std::string text = marked(str("{'tools': [{'name': 'f'}], 'messages': [", join(messages), "]}"));
    std::vector<std::string> ids;
    for (size_t at = 0; (at = text.find('(', at)) != std::string::npos; ++at) ids.push_back(text.substr(at + 1, 10));
    EXPECT_THAT(ids, AllOf(testing::SizeIs(4), testing::Each(testing::MatchesRegex("[a-z0-9]{9}\\)")))) << text;
    ids.resize(4);
    return ids;
  };
  const auto in_order = ids_in(
      {say("assistant", "", "'tool_calls': [{'name': 'f'}, {'name': 'f'}]"), say("tool", "1"), say("tool", "2")});
  EXPECT_NE(in_order[0], in_order[1]);
  EXPECT_THAT(in_order, testing::ElementsAre(in_order[2], in_order[3], in_order[0], in_order[1]));
  const auto by_id =
      ids_in({say("assistant", "", "'tool_calls': [{'name': 'f', 'id': 'x'}, {'name': 'f', 'id': 'abcdefghi'}]"),
              say("tool", "2", "'tool_call_id': 'abcdefghi'"), say("tool", "1", "'tool_call_id': 'x'")});
  EXPECT_THAT(by_id, testing::ElementsAre(by_id[3], "abcdefghi)", "abcdefghi)", by_id[0]));
  EXPECT_NE(by_id[0], in_order[0]);
}

TEST_F(Targets, ABaseModelIsOfferedTheBuiltInTemplatesThatFit) {
  std::filesystem::remove(model_.directory / "chat_template.jinja");
  const std::string json = "{'prompt': 'Q', 'completion': 'A'}";
  for (const auto& [name, wanted] : Cases{
           {"chatml", "<|im_start|>user\nQ$\n<|im_start|>assistant\n[A$]\n"},
           {"plain", "User:\nQ\n\nAssistant:\n[A$]\n\n"},
           {"raw", "Q[A$]"},
       }) {
    config_.chat_template = name;
    EXPECT_EQ(marked(json), wanted);
  }
  config_.chat_template = "llama3";
  EXPECT_THAT(marked(json), StartsWith("refused: chat_template: llama3 needs <|start_header_id|>"));
  config_.chat_template = "";
  EXPECT_THAT(marked(json), AllOf(HasSubstr("(chatml, plain, raw)"), HasSubstr("use_chat_template: false")));
  config_.chat_template = "chatlm";
  EXPECT_THAT(marked(json), HasSubstr("one of chatml, llama3, plain, raw"));
}

}  // namespace
}  // namespace longhaul::data
