#include <gmock/gmock.h>

#include "longhaul/data/record_reader.hpp"

#include "support/refusal.hpp"
#include "support/scratch.hpp"

namespace longhaul::data {
namespace {

using testing::HasSubstr;
using Cases = std::vector<std::pair<std::string, std::string>>;

// "line=text" for each record.
std::string read_all(const std::string& content, const std::string& name = "data.json") {
  const test::Scratch scratch;
  const std::unique_ptr<RecordReader> reader = open_records(scratch.write(name, content));
  std::vector<std::string> records;
  while (const std::optional<RawRecord> record = reader->next())
    records.push_back(str(record->line, '=', record->json));
  return join(records, " ");
}

TEST(RecordReader, FindsRecordsAndTheirLines) {
  for (const auto& [content, records] : Cases{
           {"{}\n{\"a\":1}", "1={} 2={\"a\":1}"},
           {"\xEF\xBB\xBF\r\n{}\r\n \t\r\n{}\r\n\r\n", "2={} 4={}"},
           {"{}\r{}\r", "1={} 2={}"},
           {"{\"a\n{}\n", "1={\"a 2={}"},
           {"[]", ""},
           {"\xEF\xBB\xBF [\r\n{},\r\n\r\n{\r\n} , 7,null\n,\"]\",\n]\n", "2={} 4={\r\n} 5=7 5=null 6=\"]\""},
           {R"([{"a":"}]\"\\","b":[{}]},{}])", R"(1={"a":"}]\"\\","b":[{}]} 1={})"},
           {"{\n\"a\":1\n}\n{\n}\n", "1={\n\"a\":1\n} 4={\n}"},
       }) {
    EXPECT_EQ(read_all(content), records) << content;
  }
}

TEST(RecordReader, RecordsMayStraddleItsBuffer) {
  for (size_t length = (1U << 20U) - 12; length < (1U << 20U) - 4; ++length) {
    const std::string record = "{\"a\":\"" + std::string(length, 'x') + "\\\"\"}";
    EXPECT_TRUE(read_all(record + "\r\n{}") == "1=" + record + " 2={}");
    EXPECT_TRUE(read_all("[" + record + ",\r\n{}]") == "1=" + record + " 2={}");
  }
}

TEST(RecordReader, RefusesWhatItCannotRead) {
  for (const auto& [content, message] : Cases{
           {" \n", "data.json is empty"},
           {"[{},\n{\"a\":\n\"b", "data.json:2: not valid JSON: the file ends inside this record"},
           {"[{},\n{}", "data.json:2: not valid JSON: the file ends before the array's closing ]"},
           {"[{}\n{}]", "data.json:2: not valid JSON: a comma or ] must follow"},
           {"[{},,{}]", "a record is missing"},
           {"[{}]\n[{}]", "data.json:2: not valid JSON: more follows the array"},
           {"[{},\n{\"a\": \"5\" wide\"},\n{}]", "data.json:2: not valid JSON: a string is not closed"},
           {"question,answer\n", "neither a JSON array nor JSON Lines"},
           {"\x1F\x8B\x08", "cannot unpack"},
           {"version https://git-lfs", "git lfs pull"},
       }) {
    EXPECT_THAT(test::refusal([&] { read_all(content); }), HasSubstr(message));
  }
  EXPECT_THAT(test::refusal([] { open_records("absent.jsonl"); }), HasSubstr("absent.jsonl: No such file"));
  EXPECT_THAT(test::refusal([] { open_records("."); }), HasSubstr("is a directory"));
}

}  // namespace
}  // namespace longhaul::data
