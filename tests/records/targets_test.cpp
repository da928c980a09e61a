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
const std::string kTurns = "{% for m in messages %}{{ m.role[0] }}:{{ m.content }}{{ eos_token }}{% endfor %}";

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
      std::string text = spelled(record.sample);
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

TEST_F(Targets, WhatTheTemplateLeavesOutIsSaid) {
  EXPECT_EQ(marked(chat({say("assistant", "A", "'reasoning': 'R'")})), "a:[A$] ! its reasoning is left out");
  EXPECT_THAT(marked(chat({say("assistant", "A", "'reasoning_content': 'R'")})),
              StartsWith("dropped, the chat template leaves out reasoning_content"));
  config_.chat_template = "{{ xml_tools }}" + kTurns;
  EXPECT_THAT(marked("{'query': 'Q', 'response': 'A', 'tools': [{'name': 'f'}]}"),
              StartsWith("dropped, the chat template leaves out tools"));
  config_.chat_template = "{% set messages = messages | rejectattr('role', 'eq', 'system') %}" + kTurns;
  EXPECT_EQ(marked(chat({say("system", "S"), kAnswer})), "a:[A$] ! the chat template leaves out a system message");
  EXPECT_EQ(marked(chat({say("system", " "), kAnswer})), "a:[A$]");
  config_.chat_template = "{% for m in messages %}:{{ m.content }}<|eot_id|>{% endfor %}";
  EXPECT_EQ(marked(chat({kAnswer})), ":[A<|eot_id|>] ! no single token ends its answers");
}

TEST_F(Targets, ATemplateThatWantsNineLetterIdsGetsThem) {
  config_.chat_template =
      "{{ tools[0].function.name if tools }}{% for m in messages %}{{ m.content }}{% for call in m.tool_calls %}"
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
