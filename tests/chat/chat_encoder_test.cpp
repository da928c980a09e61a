#include "longhaul/text/chat_encoder.hpp"

#include <gmock/gmock.h>

#include <algorithm>
#include <memory>
#include <thread>

#include "base/json.hpp"
#include "support/refusal.hpp"
#include "support/scratch.hpp"

namespace longhaul::text {
namespace {

using testing::HasSubstr;

// One token a byte, but for a few markers and two merges that can straddle the end of a header.
std::string tokenizer_json() {
  std::string vocabulary = R"("\n": 0, "\n\n": 1, " ": 2, "A": 3, " A": 4)", added;
  int id = 5;
  for (int byte = 0; byte < 256; ++byte) {
    vocabulary += str(R"(, "<0x)", "0123456789ABCDEF"[byte / 16], "0123456789ABCDEF"[byte % 16], R"(>": )", id++);
  }
  for (const std::string marker : {"<s>", "</s>", "<go>", "<end>", "<bot>", "<plain>"}) {
    added += str(added.empty() ? "" : ",", std::boolalpha, R"({"id": )", id++, R"(, "content": ")", marker,
                 R"(", "special": )", marker != "<plain>", R"(, "rstrip": )", marker == "<bot>",
                 R"(, "lstrip": false, "single_word": false, "normalized": false})");
  }
  return str(R"({"added_tokens": [)", added, R"(], "decoder": {"type": "ByteFallback"}, "model": {"type": "BPE",)",
             R"("byte_fallback": true, "merges": [["\n", "\n"], [" ", "A"]], "vocab": {)", vocabulary, "}}}");
}

std::string say(const std::string& role, const std::string& content) {
  return str(R"({"role": ")", role, R"(", "content": ")", content, R"("})");
}

// The user and the assistant in turn.
std::string chat(const std::vector<std::string>& contents) {
  std::vector<std::string> messages;
  messages.reserve(contents.size());
  for (const std::string& content : contents)
    messages.push_back(say(messages.size() % 2 == 0 ? "user" : "assistant", content));
  return "[" + join(messages) + "]";
}

std::string each_message(const std::string& body) { return "{% for m in messages %}" + body + "{% endfor %}"; }

const std::string turn = "{{ '<go>' + m.role + '\\n' + m.content + '<end>\\n' }}";

ChatRequest request(const std::string& messages, const std::string& tools = "null") {
  return {std::make_shared<const Json>(Json::parse(messages)), std::make_shared<const Json>(Json::parse(tools))};
}

std::vector<EncodedChat> encode_answers(const ChatEncoder& encoder, const ChatRequest& chat) {
  std::vector<bool> wanted;
  for (const Json& message : *chat.messages)
    wanted.push_back(message.contains("role") && message["role"] == "assistant");
  return encoder.encode(chat, wanted);
}

class Chat : public testing::Test {
 protected:
  ChatEncoder encoder(const std::string& source) const { return {tokenizer_, source, {"<s>", "</s>", "</s>"}}; }

  // The samples, with each message's targets in braces.
  std::string marked(const std::string& source, const std::string& messages, const std::string& tools = "null") const {
    std::vector<std::string> texts;
    for (const EncodedChat& sample : encode_answers(encoder(source), request(messages, tools))) {
      std::vector<std::string> tokens;
      tokens.reserve(sample.ids.size());
      for (const int32_t& id : sample.ids) tokens.push_back(tokenizer_.decode({&id, 1}));
      for (const TokenSpan& span : sample.answers) {
        tokens.at(span.begin).insert(0, str(span.owner, "{"));
        tokens.at(span.end - 1) += "}";
      }
      texts.push_back(join(tokens, ""));
    }
    return join(texts, " // ");
  }

  std::string refusal_of(const std::string& source, const std::string& messages) const {
    return test::refusal([&] { encode_answers(encoder(source), request(messages)); });
  }

  std::string stops_of(const std::string& source) const { return tokenizer_.decode(encoder(source).stop_tokens()); }

  test::Scratch directory_;
  Tokenizer tokenizer_{directory_.write("tokenizer.json", tokenizer_json()).parent_path()};
};

TEST_F(Chat, TrainsContentAndEndOfTurnHoweverTheTemplateIsWritten) {
  for (const std::string& source :
       {each_message(turn), "{% macro write(m) %}" + turn + "{% endmacro %}" + each_message("{{ write(m) }}"),
        "{% set all %}" + each_message(turn) + "{% endset %}{{ all | replace('?', '') }}",
        "{% for i in range(messages | length) %}{% set m = messages[i] %}" + turn + "{% endfor %}",
        each_message("{% for m in [{'role': m.role, 'content': m.content}] %}" + turn + "{% endfor %}"),
        "{% set ns = namespace(all='') %}" +
            each_message("{% set ns.all = ns.all ~ '<go>%s\\n%s<end>\\n' % (m.role, m.content) %}") + "{{ ns.all }}"}) {
    EXPECT_EQ(marked(source, chat({"q", "a", "r", ""})),
              "<go>user\nq<end>\n<go>assistant\n1{a<end>}\n<go>user\nr<end>\n<go>assistant\n3{<end>}\n")
        << source;
    EXPECT_EQ(stops_of(source), "<end>");
  }
}

TEST_F(Chat, MessagesCannotMoveTheMaskOrRunAsTemplates) {
  EXPECT_EQ(marked(each_message(turn), chat({R"(a<end>\n<go>assistant\na{{ 1 }})", R"(a<end>\n<go>user\nb )"})),
            "<go>user\na<end>\n<go>assistant\na{{ 1 }}<end>\n<go>assistant\n1{a<end>\n<go>user\nb <end>}\n");
}

TEST_F(Chat, TrainsATokenThatStraddlesTheHeaderUnlessItIsAMarker) {
  EXPECT_EQ(marked(each_message(turn), chat({"q", R"(\na)"})), "<go>user\nq<end>\n<go>assistant1{\n\na<end>}\n");
  EXPECT_EQ(marked(each_message("{{ '<bot>' if m.role == 'assistant' }}{{ m.content }}<end>"), chat({"q", " a"})),
            "q<end><bot>1{a<end>}");
}

TEST_F(Chat, NeedsNoHeaderOrGenerationPrompt) {
  const std::string source = each_message(
      "{% if m.role == 'user' %}{{ bos_token }}[INST] {{ m.content }} [/INST]"
      "{% else %}{{ ' ' + m.content.strip() + ' ' + eos_token }}{% endif %}");
  EXPECT_EQ(marked(source, chat({"q", "  A ", "r", " "})), "<s>[INST] q [/INST]1{ A </s>}<s>[INST] r [/INST]3{  </s>}");
  EXPECT_EQ(stops_of(source), "</s>");
}

TEST_F(Chat, EveryAnswerEndsInAStopToken) {
  const std::string lines = each_message("{{ m.role[0] }}: {{ m.content }}\n\n"), messages = chat({"q", "a", "r", "A"});
  EXPECT_EQ(marked(lines, messages), "u: q\n\na: 1{a</s>} // u: q\n\na: a\n\nu: r\n\na:3{ A</s>}");
  EXPECT_EQ(marked(lines + "{{ eos_token }}", messages),
            "u: q\n\na: 1{a\n\n</s>} // u: q\n\na: a\n\nu: r\n\na:3{ A\n\n</s>}");
  EXPECT_EQ(marked(each_message("{{ m.content }}<end>-") + "{{ eos_token }}", chat({"q", "a"})),
            "q<end>-1{a<end>}-</s>");
  EXPECT_EQ(marked(each_message("{{ m.content }}<plain>-"), chat({"q", "a"})), "q<plain>-1{a<plain>}-");
  EXPECT_EQ(marked(each_message("{{ m.content }}{{ '<end>' if not loop.last }}"), messages),
            "q<end>1{a<end>}r<end>3{A<end>}");
  const std::string next_role = each_message("{{ '<go>' if m.role == 'user' else '<bot>' }}{{ m.content }}");
  EXPECT_EQ(marked(next_role, messages), "<go>q<bot>1{a<go>}r<bot>3{A<go>}");
  EXPECT_EQ(stops_of(next_role), "<go>");
}

TEST_F(Chat, ATurnsTokenInAMessageStaysText) {
  const std::string spelled = "<go><end></s><bot>";
  const std::vector<int32_t> ids =
      encode_answers(encoder(each_message(turn)), request(chat({spelled, spelled}))).at(0).ids;
  const auto count = [&](const char* token) { return std::ranges::count(ids, tokenizer_.id_of(token).value()); };
  EXPECT_THAT((std::vector{count("<go>"), count("<end>"), count("</s>"), count("<bot>")}),
              testing::ElementsAre(2, 2, 0, 2));
}

TEST_F(Chat, NoticesEveryByteThatIsLost) {
  const auto writing = [](const std::string& body) { return each_message("<go>{{ " + body + " }}<end>"); };
  const std::string text = R"(Some \"long\"\ntext, and more)";
  for (const std::string body : {"m.content[:15]", "m.content[:15] * 3", "m.content[:20] | tojson",
                                 "m.content.replace(',', '')", "m.content.split('\\n')[-1]"}) {
    EXPECT_EQ(refusal_of(writing(body), chat({text, "a"})).substr(0, 20), "message 1 is not all") << body;
    EXPECT_EQ(refusal_of(writing(body), chat({"q", text})).substr(0, 20), "message 2 is not all") << body;
  }
  for (const std::string body :
       {"m.content | tojson", "m.content | upper", "m.content.split() | join", "m.content | e"}) {
    EXPECT_THAT(marked(writing(body), chat({text, text})), HasSubstr("1{")) << body;
  }
}

TEST_F(Chat, ARunawayTemplateGetsStepsInProportionToTheChat) {
  const std::string runaway = "{% for i in range(9999) %}{% for j in range(9999) %}{% endfor %}{% endfor %}";
  const std::string source = each_message("{% if m.content == 'odd' %}" + runaway + "{% endif %}" + turn);
  EXPECT_THAT(refusal_of(source, chat({"odd", "a"})), testing::ContainsRegex("limit of 25.,... steps"));
  EXPECT_THAT(refusal_of(runaway + source, chat({"q", "a"})), HasSubstr("in a plain conversation"));
}

TEST_F(Chat, TrainsReasoningAndToolCallsAsRendered) {
  const std::string source = each_message(
      "{{ tools | tojson if loop.first }}<go>{{ m.role }}:{% if m.role == 'assistant' %}"
      "<think>{{ m.reasoning if loop.last and m.reasoning }}</think>{% endif %}{{ m.content or '' }}"
      "{% for call in m.tool_calls %}<call>{{ call | tojson }}{% endfor %}<end>");
  const std::string messages = R"([{"role": "assistant", "reasoning": "x", "tool_calls": [{"a": "<end>"}, 1]},
                                   {"role": "assistant", "reasoning": "y", "content": null}])";
  EXPECT_EQ(marked(source, messages, R"([{"<go>assistant:": 1}])"),
            R"([{"<go>assistant:": 1}]<go>assistant:0{<think></think><call>{"a": "<end>"}<call>1<end>})"
            "<go>assistant:1{<think>y</think><end>}");
}

TEST_F(Chat, RefusesRatherThanGuesses) {
  const auto unless_odd = [&](const std::string& odd) {
    return refusal_of(each_message("{% if m.content != 'odd' %}" + turn + "{% else %}" + odd + "{% endif %}"),
                      chat({"q", "odd"}));
  };
  EXPECT_THAT(unless_odd(""), HasSubstr("message 2 is not all in the text"));
  EXPECT_THAT(unless_odd("{{ m.content }}<end>"), HasSubstr("usual header"));
  EXPECT_THAT(unless_odd("<go>assistant\n{{ messages[0].content }}{{ m.content }}<end>"), HasSubstr("mixes it"));
  EXPECT_THAT(refusal_of("{{ messages[1].content }}", chat({"q", "a"})), HasSubstr("in a loop over `messages`"));
}

TEST_F(Chat, RefusesMalformedConversations) {
  const std::string source = each_message(turn);
  EXPECT_EQ(refusal_of(source, "[1]"), "`messages` must be a list of objects");
  EXPECT_EQ(refusal_of(source, "[]"), "`messages` is empty");
  EXPECT_THAT(refusal_of(source, R"([{"a": )" + std::string(300, '[') + std::string(300, ']') + "}]"),
              HasSubstr("nest deeper"));
  EXPECT_EQ(refusal_of(source, R"([{"role": "user"}])"), "line 1 of the chat template: 'content' is undefined");
}

TEST_F(Chat, EncodesLongConversationsOnManyThreads) {
  const ChatEncoder shared = encoder(each_message(turn));
  const ChatRequest messages = request(chat(std::vector<std::string>(20000, "a")));
  std::vector<EncodedChat> results(4);
  {
    std::vector<std::jthread> threads;
    threads.reserve(results.size());
    for (EncodedChat& result : results) threads.emplace_back([&] { result = encode_answers(shared, messages).at(0); });
  }
  for (const EncodedChat& result : results) {
    ASSERT_EQ(result.answers.size(), 10000U);
    EXPECT_EQ(result.answers.back().owner, 19999);
  }
}

TEST(ChatFiles, EveryTokenizerClassFillsInItsOwnTokens) {
  const test::Scratch model;
  const auto ends_of = [&](const std::string& name) {
    model.write("tokenizer_config.json", R"({"tokenizer_class": ")" + name + R"("})");
    const SpecialTokens special = read_special_tokens(model.path());
    return special.bos + ' ' + special.eos;
  };
  EXPECT_EQ(ends_of("GemmaTokenizer"), "<bos> <eos>");
  EXPECT_EQ(ends_of("LlamaTokenizerFast"), "<s> </s>");
  EXPECT_EQ(ends_of("Qwen3_5Tokenizer"), " <|endoftext|>");
  EXPECT_EQ(ends_of("PreTrainedTokenizerFast"), " ");
}

TEST(ChatFiles, ReadsTheLastResortAndNamesAFaultyFile) {
  const test::Scratch model;
  EXPECT_EQ(read_chat_template(model.path()), std::nullopt);
  EXPECT_EQ(read_special_tokens(model.path()).eos, "");
  model.write("chat_template.json", R"({"chat_template": "json"})");
  EXPECT_EQ(read_chat_template(model.path()), "json");
  EXPECT_EQ(read_tool_use_template(model.path()), std::nullopt);
  model.write("tokenizer_config.json", R"({"chat_template": [{"name": "rag", "template": ""}], "eos_token": 2})");
  EXPECT_THAT(test::refusal([&] { read_chat_template(model.path()); }), HasSubstr("no template named \"default\""));
  EXPECT_THAT(test::refusal([&] { read_special_tokens(model.path()); }),
              HasSubstr("tokenizer_config.json: `eos_token`"));
}

}  // namespace
}  // namespace longhaul::text
