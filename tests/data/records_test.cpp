#include <gmock/gmock.h>

#include "longhaul/data/record.hpp"

#include "support/refusal.hpp"

namespace longhaul::data {
namespace {

using testing::HasSubstr;
using Cases = std::vector<std::pair<std::string, std::string>>;

// The cases below write ' for ".
std::string quoted_json(std::string text) {
  std::replace(text.begin(), text.end(), '\'', '"');
  return text;
}

Record parse(const std::string& json, const RecordRules& rules = {100}) {
  return parse_record(quoted_json(json), rules);
}

std::string fate_of(const std::string& json) {
  try {
    parse(json);
  } catch (const BadRecord& bad) {
    return str("dropped, ", bad.reason(), ": ", bad.what());
  } catch (const InputError& error) {
    return str("refused: ", error.what());
  }
  return "kept";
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
    EXPECT_EQ(chat.messages, wanted) << json;
    EXPECT_TRUE(chat.tools.empty() && chat.needs.empty()) << json;
  }
}

TEST(Record, TheSystemKeyFillsInAndTypedPartsAreJoined) {
  const std::string json =
      "{'system': '', 'messages': [{'role': 'user', 'content': [{'type': 'text', 'text': 'NaN'}, "
      "{'type': 'text', 'text': '!'}]}]}";
  EXPECT_EQ(std::get<Chat>(parse(json, {100, "K"})).messages,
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
    EXPECT_EQ(chat.tools, quoted_json("[{'name':'f'}]"));
    EXPECT_EQ(chat.messages,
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
           {"{'prompt': 'a', 'reply': 'b'}", "input_ids, but has prompt, reply"},
           {"{'text': 7}", "dropped, malformed: text must be a string"},
           {"{'text': ''}", "dropped, empty"},
           {"{'instruction': 'a', 'response': 'b'}", "has no output"},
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
           {"{'messages': [{'role': 'assistant', 'content': 'a', 'weight': 0}]}", "refused: the field weight"},
           {"{'messages': [{'role': 'user', 'content': 'a', 'loss': true}]}", "refused: the field loss"},
           {"{'messages': [{'role': 'assistant', 'content': 'a', 'weight': 1.0, 'loss': true}]}", "kept"},
           {"{'text': 'a', 'images': ['a.png']}", "refused: the field images"},
           {"{'instruction': 'a', 'output': 'b', 'rejected_response': 'c'}", "refused: the field rejected_response"},
           {"{'input_ids': []}", "dropped, empty"},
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

}  // namespace
}  // namespace longhaul::data
