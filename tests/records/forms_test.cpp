#include <gmock/gmock.h>

#include "longhaul/data/record.hpp"

#include "base/json.hpp"
#include "records/quoted.hpp"

namespace longhaul::data {
namespace {

using test::Cases;
using test::quoted_json;
using testing::HasSubstr;

Record parse(const std::string& json, const RecordRules& rules = {100}) {
  return parse_record({.json = quoted_json(json)}, rules);
}

std::string fate_of(const std::string& json, const RecordRules& rules = {100}) {
  return test::outcome([&] {
    const Record record = parse(json, rules);
    std::string fate = "kept";
    const auto* chat = std::get_if<Chat>(&record);
    if (std::holds_alternative<Sample>(record)) return fate;
    for (const Remark& remark : chat != nullptr ? chat->remarks : std::get<PlainText>(record).remarks) {
      fate += ", " + remark.reason;
    }
    return fate;
  });
}

std::string messages_of(const std::string& json) {
  return test::outcome([&] { return std::get<Chat>(parse(json)).request.messages->dump(); });
}

// A question, and an answer with these further fields.
std::string exchange(const std::string& question, const std::string& answer, const std::string& more = "") {
  return quoted_json(
      str("[{'role':'user','content':'", question, "'},{'role':'assistant','content':'", answer, "'", more, "}]"));
}

TEST(Record, NoTextOfAnAnswerIsPassedOver) {
  const auto answer = [](const std::string& fields) {
    return messages_of(str("{'messages': [{'role': 'user', 'content': 'q'}, {'role': 'assistant', ", fields, "}]}"));
  };
  for (const char* fields :
       {"'refusal': 'a'", "'content': null, 'refusal': 'a'", "'content': '', 'refusal': 'a'",
        "'content': 'a', 'refusal': 'a'", "'content': 'a', 'refusal': '', 'reasoning_details': []",
        "'content': 'a', 'refusal': null, 'reasoning_details': null, 'function_call': {'name': null}",
        "'content': 'a', 'reasoning_details': [{'type': 'reasoning.encrypted', 'data': 'x'}]"}) {
    EXPECT_EQ(answer(fields), exchange("q", "a")) << fields;
  }
  const std::string details = "'reasoning_details': [{'text': 'r'}, {'summary': 's'}], ";
  EXPECT_EQ(answer(details + "'content': 'a'"), exchange("q", "a", ",'reasoning_content':'rs'"));
  EXPECT_EQ(answer(details + "'content': 'a', 'reasoning': 'r s'"), exchange("q", "a", ",'reasoning_content':'r s'"));
  EXPECT_EQ(answer(details + "'content': '<think>rs</think>a'"), answer("'content': '<think>rs</think>a'"));
  EXPECT_THAT(answer(details + "'content': 'a', 'reasoning': 'x'"), HasSubstr("reasoning_details would be left out"));
  EXPECT_THAT(answer("'content': 'a', 'reasoning_details': ['r']"), HasSubstr("an item of reasoning_details"));
  EXPECT_THAT(answer("'content': 'a', 'refusal': 'no'"), HasSubstr("refusal would be left out"));

  const std::string calls = "'tool_calls': [{'name': 'f', 'arguments': {}}]";
  for (const char* older : {"null", "{}", "{'name': '', 'arguments': null}", "{'name': 'f', 'arguments': '{}'}"}) {
    EXPECT_EQ(answer(str(calls, ", 'function_call': ", older)), answer(calls)) << older;
  }
  EXPECT_THAT(answer(calls + ", 'function_call': {'name': 'g'}"), HasSubstr("function_call would be left out"));
}

TEST(Record, PreTokenized) {
  EXPECT_EQ(std::get<Sample>(parse("{'input_ids': [5, 6, 7.0], 'labels': null, 'id': NaN}")),
            (Sample{{5, 6, 7}, {kNoLabel, 6, 7}}));
  EXPECT_EQ(std::get<Sample>(parse("{'input_ids': [5, 6, 7], 'labels': [5, -100, 99], 'loss_scale': [1, 0, 0.25]}")),
            (Sample{{5, 6, 7}, {kNoLabel, kNoLabel, 99}, {1, 0, 0.25}}));
  EXPECT_EQ(std::get<Sample>(parse("{'input_ids': [0, 6, 7, 0], 'attention_mask': [0, 1, 1, 0]}")),
            (Sample{{6, 7}, {kNoLabel, 7}}));
}

TEST(Record, EveryFormOfChatGivesTheSameMessages) {
  const std::string wanted = quoted_json(
      "[{'role':'system','content':'S'},{'role':'user','content':'a'},{'role':'assistant','content':'b'},"
      "{'role':'user','content':'c\\nd'},{'role':'assistant','content':'e'}]");
  for (const std::string& json : {
           "{'messages': " + wanted + ", 'system': 'unused', 'tools': '[]', 'images': []}",
           std::string(
               "{'system': 'S', 'conversations': [{'from': 'human', 'value': 'a'}, {'from': 'gpt', 'value': 'b'},"
               "{'from': 'User', 'value': 'c\\nd'}, {'from': 'gpt', 'value': 'e', 'tool_calls': null}]}"),
           std::string("{'System ': 'S', 'history': [['a', 'b']], 'instruction': 'c', 'Input': 'd', 'output': 'e'}"),
           std::string("{'system': 'S', 'history': [['a', 'b']], 'instruction': 'c\\nd', 'output': 'e', 'text': 'x'}"),
       }) {
    const Chat chat = std::get<Chat>(parse(json, {100, "also unused"}));
    EXPECT_EQ(chat.request.messages->dump(), wanted) << json;
    EXPECT_TRUE(!chat.request.tools && chat.needs.empty()) << json;
  }
}

TEST(Record, TheSystemKeyFillsInAndTypedPartsAreJoined) {
  const std::string json =
      "{'system': '', 'messages': [{'role': 'user', 'content': [{'type': 'text', 'text': 'NaN'}, "
      "{'type': 'text', 'text': '!'}]}]}";
  EXPECT_EQ(std::get<Chat>(parse(json, {100, "K"})).request.messages->dump(),
            quoted_json("[{'role':'system','content':'K'},{'role':'user','content':'NaN!'}]"));
}

TEST(Record, ToolsAndArgumentsBecomeObjects) {
  for (const char* json : {
           R"({'tools': [{'name': 'f'}], 'messages': [{'role': 'assistant', 'tool_calls': [{'type': 'function',
               'function': {'name': 'f', 'arguments': '{\'z\': 1, \'a\': 2}'}}]}, {'role': 'tool', 'content': 'r'}]})",
           R"({'tools': '[{\'name\': \'f\'}]', 'conversations': [{'from': 'function_call', 'value':
               '{\'name\': \'f\', \'arguments\': {\'z\': 1, \'a\': 2}}'}, {'from': 'observation', 'value': 'r'}]})",
       }) {
    const Chat chat = std::get<Chat>(parse(json));
    EXPECT_EQ(chat.request.tools->dump(), quoted_json("[{'name':'f'}]"));
    EXPECT_EQ(chat.request.messages->dump(),
              quoted_json("[{'role':'assistant','content':'','tool_calls':[{'type':'function','function':"
                          "{'name':'f','arguments':{'z':1,'a':2}}}]},{'role':'tool','content':'r'}]"));
    EXPECT_THAT(chat.needs, testing::ElementsAre("tool_calls", "tools"));
  }
}

TEST(Record, WithoutATemplateAChatIsItsLines) {
  EXPECT_EQ(std::get<PlainText>(parse("{'instruction': 'a', 'output': 'b'}", {100, {}, false})).text, "a\nb");
}

TEST(Record, NothingThatMattersIsIgnored) {
  for (const auto& [json, fate] : Cases{
           {"{'text': 'a'", "dropped, not valid JSON: unexpected end of input"},
           {"{'text': 'caf\xE9 x'}", "dropped, not UTF-8"},
           {"{'text': 'a', 'b': " + std::string(100000, '[') + std::string(100000, ']') + "}", "levels deep"},
           {"[]", "dropped, malformed: a record must be an object"},
           {"{'title': 'a', 'answer': 'b'}", "input_ids, but has title, answer"},
           {"{'role': 'user', 'content': 'b'}", "dropped, unknown kind"},
           {"{'prompt': 'a', 'reply': 'b'}", "dropped, no answer"},
           {"{'query': 'a', 'response': ''}", "dropped, no answer"},
           {"{'problem': 'a', 'solution': 'b', 'answer': 'c'}", "dropped, ambiguous: both solution and answer"},
           {"{'question': 'a', 'input': 'b', 'answer': 'c'}", "both input and question could be the query"},
           {"{'query': 'a', 'response': [{'text': 'b', 'label': 'c'}]}", "a part of content has no type"},
           {"{'query': 'a', 'response': 'b', 'tools': [1]}", "a tool must be an object"},
           {"{'prompt': 'a', 'chosen': 'b', 'rejected': 'c'}", "refused: the field rejected"},
           {"{'prompt': 'a', 'completion': 'b', 'label': false}", "dropped, labelled as bad"},
           {"{'instruction': 'a', 'output': 'b', 'kto_tag': 0}", "dropped, labelled as bad"},
           {"{'messages': [{'role': 'assistant', 'content': 'a'}], 'label': 'False'}", "dropped, labelled as bad"},
           {"{'messages': [{'role': 'assistant', 'content': 'a'}], 'label': true}", "kept"},
           {"{'prompt': 'a', 'completion': 'b', 'label': 0}", "dropped, label: 0 may mark"},
           {"{'text': 'a', 'label': 0}", "kept"},
           {"{'text': 'a', 'label': false, 'weight': 70, 'loss': 0.3, 'context': 'c'}", "kept"},
           {"{'text': 'ab', 'prompt': 'a', 'completion': 'b', 'label': false}", "dropped, labelled as bad"},
           {"{'text': 'a', 'loss_mask': [0]}", "dropped, the field loss_mask"},
           {"{'text': 'a', 'train': 'False'}", "dropped, masked by its field train"},
           {"{'input_ids': [1, 2], 'kto_tag': false}", "dropped, labelled as bad"},
           {"{'query': 'a', 'response': 'b', 'weight': 0}", "dropped, masked by its field weight"},
           {"{'messages': [{'role': 'assistant', 'content': 'a'}], 'loss': false}", "masked by its field loss"},
           {"{'prompt': 'a', 'completion': 'b', 'labels': [true, false]}", "dropped, the field labels"},
           {"{'messages': [{'role': 'tool_call', 'content': {'name': 'f'}, 'train_detail': [{}]}]}", "as a whole"},
           {"{'messages': [{'role': 'tool_call', 'content': [{'name': 'f'}], 'loss': [false]}]}", "as a whole"},
           {"{'messages': [{'role': 'assistant', 'content': 'a', 'thinking': ['r']}]}", "thinking is a list"},
           {"{'query': 'a', 'reasoning': 'why', 'response': 'b'}", "{reasoning: reasoning_content} to train it"},
           {"{'query': 'a', 'reasoning': 'off', 'response': 'b'}", "kept"},
           {"{'query': 'a', 'reasoning': ' why ', 'response': '<think>why</think>b'}", "kept"},
           {"{'query': 'a', 'documents': [{'text': 'passage'}], 'response': 'b'}", "documents would be left out"},
           {"{'messages': [{'role': 'assistant', 'content': 'a'}], 'context': 'x'}", "context would be left out"},
           {"{'messages': [{'role': 'assistant', 'content': 'a x'}], 'context': 'x', 'output': 'y'}", "kept"},
           {"{'messages': [{'role': 'assistant', 'content': 'a'}], 'history': [['x', 'y']]}", "history would be"},
           {"{'messages': [{'role': 'user', 'content': 'a'}], 'response': 'x'}", "response would be left out"},
           {"{'segments': [{'label': false, 'text': 'a'}]}", "dropped, the field segments"},
           {"{'query': 'a', 'response': 'b', 'loss_mask': [0]}", "dropped, the field loss_mask"},
           {"{'query': 'a', 'response': 'b', 'chat_template_kwargs': {'tools': 1}}", "refused: chat_template_kwargs"},
           {"{'query': 'a', 'response': 'b', 'context': {'c': 'd'}}", "context must be text"},
           {"{'messages': [{'role': 'assistant', 'content': 'a', 'reasoning': 'r', 'thinking': 's'}]}", "ambiguous"},
           {"{'messages': [{'role': 'assistant', 'content': ['a'], 'loss': [true, false]}]}", "loss has 2 values"},
           {"{'messages': [{'role': 'tool_call', 'content': 'a <tool_call>{}'}]}", "a call has no </tool_call>"},
           {"{'text': 7}", "dropped, malformed: text must be a string"},
           {"{'text': ''}", "dropped, empty"},
           {"{'instruction': 'a', 'output': null}", "dropped, no answer"},
           {"{'instruction': 'a', 'output': 'b', 'history': [['c']]}", "[question, answer] pairs"},
           {"{'messages': []}", "dropped, empty"},
           {"{'messages': ['a']}", "a message must be an object"},
           {"{'messages': [{'role': 'assistant'}]}", "a message has no content"},
           {"{'messages': [{'role': 'narrator', 'content': 'a'}]}", "dropped, unknown role: \"narrator\""},
           {"{'messages': [{'role': 'assistant', 'tool_calls': [3]}]}", "a tool call must be an object"},
           {"{'messages': [{'role': 'assistant', 'tool_calls': [{'name': 'f', 'arguments': '{'}]}]}",
            "JSON: arguments"},
           {"{'messages': [{'role': 'user', 'content': [{'type': 'image_url'}]}]}",
            "refused: content of type image_url"},
           {"{'messages': [{'role': 'assistant', 'content': 'a', 'weight': -1}]}",
            "weight on a message must be a number"},
           {"{'messages': [{'role': 'user', 'content': 'a', 'loss': 0.5}]}", "loss on a message must be true or false"},
           {"{'messages': [{'role': 'assistant', 'content': 'a', 'weight': 1.0, 'loss': true}]}", "kept"},
           {"{'text': 'a', 'images': ['a.png']}", "refused: the field images"},
           {"{'instruction': 'a', 'output': 'b', 'rejected_response': 'c'}", "refused: the field rejected_response"},
           {"{'input_ids': []}", "dropped, empty"},
           {"{'input_ids': [1, 2], 'labels': []}", "labels has 0 values"},
           {"{'input_ids': [1, 2.5]}", "dropped, malformed: input_ids must hold whole numbers"},
           {"{'input_ids': [1, 2], 'labels': [2]}", "labels has 1 values, but input_ids has 2"},
           {"{'input_ids': [1, 2], 'loss_scale': [1, NaN]}", "dropped, malformed: loss_scale must hold numbers"},
           {"{'input_ids': [1, 100]}", "refused: token id 100 in input_ids"},
           {"{'input_ids': [1, 4294967297]}", "refused: token id 4294967297"},
           {"{'input_ids': [1, 2], 'labels': [1, -1]}", "refused: token id -1 in labels"},
           {"{'input_ids': [1, 2], 'completion_mask': [0, 1]}", "refused: the field completion_mask"},
           {"{'input_ids': [1, 2], 'attention_mask': [1, 2]}", "refused: an attention_mask"},
       }) {
    EXPECT_THAT(fate_of(json), HasSubstr(fate));
  }
}

TEST(Record, EveryAliasOfQueryPairsWithEveryAliasOfResponse) {
  for (const char* query : {"query", "prompt", "input", "instruction", "question", "problem", " Question "}) {
    for (const char* response : {"response", "answer", "output", "targets", "target", "answer_key", "answers",
                                 "solution", "completion", "content", "ANSWER"}) {
      const std::string json = str("{'id': 1, '", query, "': 'q', '", response, "': 'a'}");
      EXPECT_EQ(messages_of(json), exchange("q", "a")) << json;
    }
  }
}

TEST(Record, OtherFormsOfOneExchange) {
  for (const char* json : {
           "{'query': 'q', 'question': 'x', 'response': 'a', 'answer': 'x', 'solution': 'x'}",
           "{'instruction': 'q', 'text': 'a'}",
           "{'instruction': '', 'input': 'q', 'output': 'a'}",
           "{'question': 'q', 'answers': ['a', 'x']}",
           "{'prompt': [{'role': 'user', 'content': 'q'}], 'completion': [{'role': 'assistant', 'content': 'a'}]}",
           "{'prompt': [{'role': 'user', 'content': 'q'}], 'completion': 'a'}",
           "{'conversation': [{'human': 'q', 'assistant': 'a'}]}",
           "{'conversation': [{'system': '', 'input': 'q', 'output': 'a'}]}",
           ("{'messages': [{'role': 'user', 'content': [{'type': 'input_text', 'text': 'q'}]},"
            "{'role': 'model', 'content': {'type': 'output_text', 'text': 'a'}}]}"),
           "{'messages': [{'role': 'user', 'content': ['q']}, {'role': 'bot', 'content': [{'text': 'a'}]}]}",
       }) {
    EXPECT_EQ(messages_of(json), exchange("q", "a")) << json;
  }
  EXPECT_EQ(messages_of("{'question': '[{\\'6', 'answer': 42}"), exchange("[{\\'6", "42"));
  EXPECT_EQ(messages_of("{'instruction': 'q', 'input': 'r', 'response': 'a'}"), exchange("q\\nr", "a"));
  EXPECT_EQ(messages_of("{'instruction': 'q', 'context': 'c', 'response': 'a'}"), exchange("q\\nc", "a"));
  EXPECT_EQ(messages_of("{'question': 'q', 'answer': -12345678901234567890123}"),
            exchange("q", "-12345678901234567890123"));
}

TEST(Record, HistoryAndSystemGoWithAnyPair) {
  const std::string wanted = messages_of("{'system': 'S', 'history': [['a', 'b']], 'instruction': 'c', 'output': 'd'}");
  for (const char* json : {
           "{'system_prompt': 'S', 'history': [['a', 'b']], 'query': 'c', 'response': 'd'}",
           "{'system': [{'type': 'text', 'text': 'S'}], 'prompt': 'c', 'completion': 'd',"
           "'history': [{'role': 'user', 'content': 'a'}, {'role': 'assistant', 'content': 'b'}]}",
           "{'conversation': [{'system': 'S', 'input': 'a', 'output': 'b'}, {'input': 'c', 'output': 'd'}]}",
           "{'messages': [{'role': 'developer', 'content': 'S'}, {'human': 'a', 'gpt': 'b'}, {'user': 'c', 'bot': "
           "'d'}]}",
       }) {
    EXPECT_EQ(messages_of(json), wanted) << json;
  }
}

TEST(Record, EmptyCellsAndNullsAreAbsentAndListsMayBeText) {
  for (const char* json : {
           "{'input_ids': '', 'messages': '', 'instruction': '', 'input': '', 'output': '', 'text': '', 'system': '',"
           "'history': '', 'tools': '', 'images': '', 'loss_scale': '', 'query': 'q', 'response': 'a'}",
           "{'system': '', 'history': '[]', 'tools': 'null', 'images': '[]', 'query': 'q', 'response': 'a'}",
           R"({'prompt': '[{\'role\': \'user\', \'content\': \'q\'}]',
               'completion': '[{\'role\': \'assistant\', \'content\': \'a\'}]'})",
           R"({'messages': '[{\'role\': \'user\', \'content\': \'q\'}, {\'from\': \'gpt\', \'value\': \'a\'}]'})",
           "{'messages': [{'role': 'user', 'content': [{'type': 'text', 'text': 'q', 'image_url': null}], 'loss': "
           "null},"
           "{'role': 'assistant', 'content': 'a', 'name': null, 'tool_calls': '[]', 'reasoning_content': ''}]}",
       }) {
    EXPECT_EQ(messages_of(json), exchange("q", "a")) << json;
    EXPECT_TRUE(std::get<Chat>(parse(json)).needs.empty()) << json;
  }
  EXPECT_EQ(std::get<Sample>(parse("{'input_ids': '[5, 6]', 'labels': '', 'loss_scale': '[1, 2]', 'text': ''}")),
            (Sample{{5, 6}, {kNoLabel, 6}, {1, 2}}));
  EXPECT_EQ(std::get<PlainText>(parse("{'messages': '', 'instruction': '', 'output': '', 'text': 'a'}")).text, "a");
}

TEST(Record, PlainTextHasOtherNames) {
  EXPECT_EQ(std::get<PlainText>(parse("{'title': 't', 'content': 'a'}")).text, "a");
  EXPECT_EQ(std::get<PlainText>(parse("{'response': 'a'}", {100, {}, false})).text, "a");
  EXPECT_EQ(std::get<PlainText>(parse("{'prompt': 'q', 'text': 'a'}")).text, "a");
}

TEST(Record, ReasoningReachesTheTemplateAsReasoningContent) {
  const std::string asked = "{'messages': [{'role': 'user', 'content': 'q'}, {'role': 'assistant', ";
  for (const auto& [json, more] : Cases{
           {asked + "'content': 'a', 'reasoning_content': 'r'}]}", ""},
           {asked + "'content': 'a', 'reasoning': 'r'}]}", ""},
           {asked + "'content': 'a', 'thinking': 'r'}]}", ""},
           {asked + "'content': [{'type': 'thinking', 'thinking': 'r'}, {'type': 'text', 'text': 'a'}]}]}", ""},
           {"{'input': 'q', 'reasoning_content': 'r', 'content': 'a'}", ""},
       }) {
    EXPECT_EQ(messages_of(json), exchange("q", "a", more + ",'reasoning_content':'r'")) << json;
  }
}

TEST(Record, EveryFormOfCallGivesTheSameMessages) {
  const std::string wanted = quoted_json(
      R"([{'role':'assistant','content':'t','tool_calls':[{'id':'1','type':'function','function':{'name':'f',)"
      R"('arguments':{'x':null}}}]},{'role':'tool','content':'{\'a\': [1, \'é\']}','tool_call_id':'1'}])");
  for (const char* json : {
           R"({'messages': [{'role': 'assistant', 'content': 't', 'tool_calls': [{'index': null, 'id': '1', 'type':
               'function', 'function': {'name': 'f', 'arguments': '{\'x\': null}'}}]},
               {'role': 'tool', 'content': {'a': [1, 'é']}, 'tool_call_id': '1'}]})",
           R"({'messages': [{'role': 'assistant', 'content': [{'type': 'text', 'text': 't'}, {'type': 'tool_use',
               'id': '1', 'name': 'f', 'input': {'x': null}}]}, {'role': 'user', 'content': [{'type': 'tool_result',
               'tool_use_id': '1', 'content': [{'type': 'text', 'text': '{\'a\': [1, \'é\']}'}]}]}]})",
       }) {
    EXPECT_EQ(messages_of(json), wanted) << json;
  }
  EXPECT_THAT(messages_of("{'messages': [{'role': 'assistant', 'tool_calls': [{'name': 'f', 'args': {'x': 1}}]}]}"),
              HasSubstr(quoted_json("'arguments':{'x':1}")));
}

TEST(Record, CallTurnsJoinTheAnswerBeforeThem) {
  EXPECT_EQ(messages_of(R"({'conversations': [{'from': 'function_call', 'value': '<think>r</think>\n{\'name\': \'f\'}'},
                            {'from': 'tool_call', 'value': '[{\'name\': \'g\'}]'}]})"),
            quoted_json("[{'role':'assistant','content':'<think>r</think>','tool_calls':["
                        "{'type':'function','function':{'name':'f','arguments':{}}},"
                        "{'type':'function','function':{'name':'g','arguments':{}}}]}]"));
  EXPECT_THAT(fate_of("{'messages': [{'role': 'tool_call', 'content': {'name': 'f'}, 'loss': false},"
                      "{'role': 'tool_call', 'content': {'name': 'f'}, 'loss': true}]}"),
              HasSubstr("two values of loss"));
}

TEST(Record, MediaAreRefusedByNameWhereverTheyAre) {
  const auto with_part = [](const std::string& part) {
    return "{'messages': [{'role': 'user', 'content': [" + part + "]}]}";
  };
  for (const auto& [json, name] : Cases{
           {with_part("{'type': 'input_audio', 'input_audio': {'data': 'x'}}"), "input_audio"},
           {with_part("{'image': 'a.png'}"), "image"},
           {with_part("{'type': 'text', 'text': 'a', 'image_url': 'a.png'}"), "image_url"},
           {with_part("{'type': 'tool_result', 'content': [{'type': 'image'}]}"), "image"},
           {with_part("{'type': 'hologram'}"), "hologram"},
           {"{'messages': [{'role': 'narrator'}, {'role': 'user', 'content': [7, {'type': 'video'}]}]}", "video"},
           {"{'messages': [{'role': 'user', 'content': {'type': 'image'}}]}", "image"},
           {"{'messages': [{'role': 'tool', 'content': [{'type': 'image_url'}]}]}", "image_url"},
           {"{'messages': [{'role': 'user', 'content': 'a', 'audio': {'id': 1}}]}", "audio"},
           {"{'query': [{'type': 'image'}], 'response': 'a'}", "image"},
       }) {
    EXPECT_THAT(fate_of(json), testing::AllOf(testing::StartsWith("refused"), HasSubstr(name + " is not supported")))
        << json;
  }
}

TEST(Record, AMessageAndACallKeepManyFields) {
  constexpr size_t kFields = 50'000;
  std::string fields;
  for (size_t at = 0; at < kFields; ++at) fields += str(", 'k", at, "': 1");
  const Record record =
      parse(str("{'messages': [{'role': 'assistant', 'tool_calls': [{'name': 'f'", fields, "}]", fields, "}]}"));
  const auto& message = std::get<Chat>(record).request.messages->front();
  EXPECT_EQ(message.size(), kFields + 3);
  EXPECT_EQ(message["tool_calls"][0]["function"].size(), kFields + 2);
}

TEST(Record, WhatIsLeftUnusedIsRemarkedOn) {
  EXPECT_EQ(fate_of("{'instruction': 'q', 'output': 'a', 'text': 'qa'}"), "kept");
  EXPECT_EQ(fate_of("{'prompt': 'q', 'completion': 'a', 'text': 'qa'}"), "kept, only its field text is trained");
  EXPECT_EQ(fate_of("{'instruction': 'q', 'output': ''}"), "kept, its output is empty");
  EXPECT_EQ(fate_of("{'query': 'q', 'response': ['a', 'b']}"), "kept, its answer is a list");
  EXPECT_EQ(fate_of("{'query': 'q', 'response': 'a', 'reasoning_content': 'r'}", {100, {}, false}),
            "dropped, needs a chat template: plain text cannot hold reasoning_content");
}

}  // namespace
}  // namespace longhaul::data
