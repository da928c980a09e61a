#include <gmock/gmock.h>
#include <zlib.h>
#include <zstd.h>

#include "longhaul/base/random.hpp"
#include "longhaul/data/record.hpp"
#include "longhaul/data/record_reader.hpp"

#include "data/readers/raw_row.hpp"
#include "support/refusal.hpp"
#include "support/scratch.hpp"

namespace longhaul::data {
namespace {

using testing::HasSubstr;
using Cases = std::vector<std::pair<std::string, std::string>>;

std::string text_of(const RawRecord& record) { return record.row ? record.row->fields().dump() : record.json; }

std::string shown(const RawRecord& record) {
  return str(record.line, '=', record.fault.empty() ? text_of(record) : record.fault.substr(0, record.fault.find(';')));
}

// "line=text" for each record.
std::string read_all(const std::string& content, const std::string& name = "data.json",
                     const std::string& renames = "") {
  const test::Scratch scratch;
  const std::unique_ptr<RecordReader> reader = open_records(scratch.write(name, content), {}, Columns(renames));
  std::vector<std::string> records;
  while (const std::optional<RawRecord> record = reader->next()) records.push_back(shown(*record));
  return join(records, " ");
}

// Without their lines.
std::string records_of(const std::string& content, const std::string& name) {
  const std::unique_ptr<RecordReader> reader = open_records_in(content, name);
  std::string records;
  while (const std::optional<RawRecord> record = reader->next()) records += text_of(*record) + record->fault;
  return records;
}

std::string gzip(std::string text) {
  z_stream stream{};
  deflateInit2(&stream, 1, Z_DEFLATED, MAX_WBITS + 16, 8, Z_DEFAULT_STRATEGY);
  std::string out(deflateBound(&stream, text.size()), '\0');
  stream.next_in = reinterpret_cast<Bytef*>(text.data());
  stream.avail_in = text.size();
  stream.next_out = reinterpret_cast<Bytef*>(out.data());
  stream.avail_out = out.size();
  deflate(&stream, Z_FINISH);
  deflateEnd(&stream);
  return out.substr(0, stream.total_out);
}

std::string zstd(const std::string& text) {
  std::string out(ZSTD_compressBound(text.size()), '\0');
  out.resize(ZSTD_compress(out.data(), out.size(), text.data(), text.size(), 1));
  return out;
}

std::string utf16(std::u16string_view text, bool big_endian = false) {
  std::string out;
  for (const char16_t unit : text) {
    const auto high = static_cast<char>(unit / 256), low = static_cast<char>(unit % 256);
    out.append({big_endian ? high : low, big_endian ? low : high});
  }
  return out;
}

// Text that hardly compresses.
std::string noise(uint64_t key, int words) {
  std::string text;
  for (int word = 0; word < words; ++word) text += std::to_string(random_bits(key, word));
  return text;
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
           {"PK\x03\x04", "a zip archive or a spreadsheet"},
           {"BZh91AY&SY", "bzip2"},
           {gzip(std::string("ARROW1\0\0", 8)), "an Arrow file, and compressed"},
           {std::string("\xFF\xFE\0\0[\0\0\0", 8), "UTF-32"},
           {std::string("\xFF\xFE[\0]", 5), "ends inside a character"},
           {gzip("a" + std::string(256, '\0') + "ustar"), "a tar archive"},
           {"version https://git-lfs", "git lfs pull"},
       }) {
    EXPECT_THAT(test::refusal([&] { read_all(content); }), HasSubstr(message));
  }
  EXPECT_THAT(test::refusal([] { open_records("absent.jsonl"); }), HasSubstr("absent.jsonl: No such file"));
  EXPECT_THAT(test::refusal([] { open_records("."); }), HasSubstr("is a directory"));
}

TEST(RecordReader, RefusesARecordPastTheLimit) {
  const test::Scratch scratch;
  const std::filesystem::path file = scratch.write("data.jsonl", "{}\n{\"text\": \"");
  std::filesystem::resize_file(file, uintmax_t{1} << 40U);  // sparse
  const std::unique_ptr<RecordReader> reader = open_records(file);
  reader->next();
  EXPECT_THAT(test::refusal([&] { reader->next(); }),
              HasSubstr("data.jsonl:2: the record is larger than the limit of 128.0 MiB"));
  const std::string half(size_t{65} << 20U, 'a');
  EXPECT_THAT(test::refusal([&] { read_all(zstd("query,response\n" + half + ',' + half), "data.csv.zst"); }),
              HasSubstr("data.csv.zst:2: the record is larger"));
}

TEST(RecordReader, UnpacksAndDecodes) {
  const std::string first = "{\"text\":\"é🙂\"}\n", second = "{\"text\":\"" + noise(0, 50000) + "\"}\n";
  const std::string plain = read_all(first + second);
  for (const std::string& packed :
       {gzip(first + second), zstd(first + second), gzip(first) + gzip("") + gzip(second) + std::string(9, '\0'),
        zstd(first) + zstd(second), std::string("\x50\x2A\x4D\x18\1\0\0\0x", 9) + zstd(first + second)}) {
    EXPECT_TRUE(read_all(packed) == plain);
  }
  for (const std::string& packed : {gzip(first + second), zstd(first + second)}) {
    for (const size_t size : {size_t{20}, packed.size() / 2, packed.size() - 1}) {
      EXPECT_THAT(test::refusal([&] { read_all(packed.substr(0, size)); }), HasSubstr("may have been cut short"));
    }
    EXPECT_THAT(test::refusal([&] { read_all(packed + "and more"); }), HasSubstr("data is damaged"));
  }
  for (const bool big_endian : {false, true}) {
    const std::string wide = utf16(u"{\"text\":\"é🙂\"}\r\n", big_endian), mark = utf16(u"\uFEFF", big_endian);
    for (const std::string& content : {wide, mark + wide, gzip(mark + wide)}) {
      EXPECT_EQ(read_all(content), read_all(first));
    }
  }
  std::u16string pairs = u"\uFEFF";  // one of which straddles every piece
  std::string narrow;
  for (int count = 0; count < 70000; ++count) {
    pairs += u"🙂";
    narrow += "🙂";
  }
  EXPECT_TRUE(read_all(utf16(pairs), "data.txt") == read_all(narrow, "data.txt"));
}

TEST(RecordReader, BrokenTextCostsItsRecordAlone) {
  std::u16string wide = u"\uFEFFtext\na?\n?\nb?c\nd\n";
  wide[7] = wide[12] = 0xD83D;
  wide[9] = 0xDE42;
  for (const std::string& content : {utf16(wide), std::string("text\na\xE9\n\xFF\nb\xE9-\nd\n")}) {
    const std::unique_ptr<RecordReader> reader = open_records_in(content, "data.csv");
    for (int row = 0; row < 3; ++row) EXPECT_THROW(text_of(reader->next().value_or(RawRecord())), BadRecord);
    EXPECT_EQ(shown(reader->next().value_or(RawRecord())), R"(5={"text":"d"})");
  }
}

TEST(RecordReader, NamesWhatIsNoData) {
  for (const auto& [line, cause] : Cases{{"```json", "code fence"}, {"// mine", "comment"}, {R"({"a":1,})", "comma"}}) {
    const RawRecord raw{.json = line};
    EXPECT_THAT([&] { parse_record(raw, {100}); }, testing::ThrowsMessage<BadRecord>(HasSubstr(cause)));
  }
  EXPECT_THAT(test::refusal([] { read_all(str("text\na", '\0'), "data.csv"); }), HasSubstr("line 2 has a zero byte"));
}

TEST(RecordReader, GoesOnFromEveryPosition) {
  std::string lines, array = "[", pretty, table = "A title\r\ntext\r\n";
  for (int record = 0; record < 6; ++record) {
    const std::string text = noise(record, 6000);  // the six fill several buffers
    lines += "{\"text\":\"" + text + "\"}\r\n\n";
    array += (record > 0 ? ",\n" : "") + ("{\"text\":\"" + text + "\"}");
    pretty += "{\n\"text\":\"" + text + "\"\n}\n";
    table += "\"a\r\n" + text + "\"\r\n";
  }
  const test::Scratch scratch;
  for (const auto& [name, content] : Cases{{"a.jsonl", "\xEF\xBB\xBF" + lines},
                                           {"a.json", array + "]\n"},
                                           {"b.json", pretty},
                                           {"a.csv", table},
                                           {"a.txt", table},
                                           {"a.csv.gz", gzip(table)},
                                           {"a.jsonl.zst", zstd(lines)},
                                           {"b.txt", utf16(std::u16string(table.begin(), table.end()))}}) {
    const std::filesystem::path file = scratch.write(name, content);
    const std::unique_ptr<RecordReader> reader = open_records(file);
    int records = 0;
    for (bool more = true; more;) {
      const std::unique_ptr<RecordReader> resumed = open_records(file, reader->position());
      const std::optional<RawRecord> wanted = reader->next(), got = resumed->next();
      more = wanted.has_value();
      records += more ? 1 : 0;
      EXPECT_TRUE(shown(wanted.value_or(RawRecord())) == shown(got.value_or(RawRecord()))) << name;
      EXPECT_EQ(resumed->position(), reader->position()) << name;
    }
    EXPECT_GE(records, 6) << name;
    EXPECT_FALSE(open_records(file, reader->position())->next()) << name;
    EXPECT_THAT(test::refusal([&] { open_records(file, {9'000'000, 99}); }), HasSubstr("ends before line 99"));
  }
}

TEST(TextReader, TakesEachLineAsItIs) {
  EXPECT_EQ(read_all("[Act 1]\r\n\r\n \t\n  \"so\",\t\\ \n{a}", "play.TXT"),
            R"(1={"text":"[Act 1]"} 4={"text":"  \"so\",\t\\ "} 5={"text":"{a}"})");
  EXPECT_EQ(read_all("Text, and more\n", "a.txt"), R"(1={"text":"Text, and more"})");
  EXPECT_EQ(read_all("{\"a\":1}\n", "a.txt"), R"(1={"a":1})");
  EXPECT_EQ(read_all("id\tText\n1\ta\n", "sheet.txt"), R"(2={"id":"1","text":"a"})");
}

TEST(TableReader, OrdinaryVariantsGiveTheCleanResult) {
  const std::string clean = R"({"query":"a, b; c","response":"say \"hi\"\nnow"}{"query":"x","response":""})";
  for (const char* content : {
           "query,response\n\"a, b; c\",\"say \"\"hi\"\"\nnow\"\nx,\n",
           "\xEF\xBB\xBF\"query\",\"response\"\r\n\"a, b; c\",\"say \"\"hi\"\"\r\nnow\"\r\n\"x\",\"\"",
           "query,response\r\"a, b; c\",\"say \"\"hi\"\"\rnow\"\rx,\r",
           "sep=;\nquery;response\n\"a, b; c\";\"say \"\"hi\"\"\nnow\"\nx;\n",
           "query\tresponse\na, b; c\t\"say \"\"hi\"\"\nnow\"\nx\t\n",
           "query|response\na, b; c|\"say \"\"hi\"\"\nnow\"\nx|\n",
           "\n Query ,RESPONSE\xC2\xA0\n\n\"a, b; c\",\"say \"\"hi\"\"\nnow\"\n,\n  \nx,\n\n",
           "query, response\n\"a, b; c\", \"say \"\"hi\"\"\nnow\"\nx, \n",
           "Our data,\nExported,2024\n,\nquery,response\n\"a, b; c\",\"say \"\"hi\"\"\nnow\"\nx,\n",
           "Conversations\n\nquery;response\n\"a, b; c\";\"say \"\"hi\"\"\nnow\"\nx;\n",
           ",query,response,,\n0,\"a, b; c\",\"say \"\"hi\"\"\nnow\",,\n1,x,,,\n",
           "query,response\n\"a, b; c\",\"say \"\"hi\"\"\nnow\"\n\xEF\xBB\xBFquery,response\nx,\n",
       }) {
    EXPECT_EQ(records_of(content, "data.csv"), clean) << content;
  }
}

TEST(TableReader, ASpaceAfterEachSeparatorIsNoPartOfACell) {
  EXPECT_EQ(records_of("id, query, system, response\n1,\"a, b\", , c\n2, d,, e\n", "data.csv"),
            records_of("id,query,system,response\n1,\"a, b\",,c\n2,d,,e\n", "data.csv"));
}

TEST(TableReader, FindsRowsAndNamesTheBadOnes) {
  for (const auto& [content, records] : Cases{
           {"text\na, b\n\"c\nd\"\n 5\" wide", R"(2={"text":"a, b"} 3={"text":"c\nd"} 5={"text":" 5\" wide"})"},
           {"text,id\na\na,b,c\n", R"(2={"text":"a"} 3=it has 3 cells, but the header has 2)"},
           {"text,id\n\"a\"b,1\nc,2", R"(2=text follows a closing quote 3={"text":"c","id":"2"})"},
           {"text\tid\n\"Go\", I said\t1", R"(2={"text":"\"Go\", I said","id":"1"})"},
           {"id,text\n1,\"a\n|input|output|\n\"", R"(2={"id":"1","text":"a\n|input|output|\n"})"},
           {"a;B c\n1;2", R"(2={"a":"1","b_c":"2"})"},
           {"text\n", ""},
       }) {
    EXPECT_EQ(read_all(content, "data.csv"), records) << content;
  }
  for (const auto& [content, message] : Cases{
           {" \n\n", "data.csv is empty"},
           {"text,id\na,1\n\"b,2\nc,3\n", "data.csv:3: not a valid table: a quote is never closed"},
           {"text,id\n\"b,2\n\"c\",3\n", "data.csv:2: not a valid table: text follows a closing quote on line 3"},
           {"text,id\n\"a \\\"b\\\"\",1\n", R"(is written as \")"},
           {"text,Text\na,b\n", "data.csv:1: the header names the column text twice"},
           {"text,id\n" + std::string(70000, ','), "more than 65,536 cells"},
           {std::string("text\n\0\1", 7), "not text"},
       }) {
    EXPECT_THAT(test::refusal([&] { read_all(content, "data.csv"); }), HasSubstr(message));
  }
}

TEST(TableReader, NeverTakesDataForTheHeader) {
  for (const char* content : {
           "date,sender,type,message\n1 May,Ann,text,Hello\n2 May,Bob,text,Goodbye\n",
           "sender,type,message\nAnn,image,a\nBob,text,b\n",
           "Our messages\n\nsender;type\nAnn;text\n",
           "sender,type\n\nAnn,text\n\nBob,image\n",
           "sender,type\n\nAnn,text\nBob,image\n",
           "sender, type\nAnn, text\n",
           ",message\n0,text\n",
           "word,opposite\nhot,cold\nquestion,answer\nup,down\n",
           "id,text\nquestion,answer\n",
           "word\napple\ntext\nbanana\n",
           "sender\tmessage\ntext\n",
           "id,message\n1,a|text|b\n",
           "id,message\n1,\"a table\n|input|output|\n\"\n",
           "text\ninput,output\n",
           "1 May,Ann,text,Hello\n2 May,Bob,text,Goodbye\n",
       }) {
    EXPECT_THAT(test::refusal([&] { records_of(content, "data.csv"); }), HasSubstr("the table has two readings"))
        << content;
  }
  const std::string log = "date,type,message\n1 May,text,Hello\n";
  EXPECT_THAT(test::refusal([&] { read_all(log, "data.csv"); }),
              testing::ContainsRegex("data.csv:2: .* the word text, .* header on line 1.* the key columns"));
  EXPECT_EQ(read_all(log, "data.csv", R"({"message": "text"})"), R"(2={"date":"1 May","type":"text","text":"Hello"})");
  for (const auto& [content, records] : Cases{
           {"id,text,tag\n1,question,answer\n", R"(2={"id":"1","text":"question","tag":"answer"})"},
           {"text\nAnswer, please\n", R"(2={"text":"Answer, please"})"},
           {"Export, March 2024\nid,text\n1,a\n", R"(3={"id":"1","text":"a"})"},
           {"Question, answer pairs\nquestion,answer\na,b\n", R"(3={"question":"a","answer":"b"})"},
           {"Content,Chats\nDate,2024-01-02\n\nquery,response\na,b\n", R"(5={"query":"a","response":"b"})"},
           {"Exported,2024\nquery,response\na,b\n", R"(3={"query":"a","response":"b"})"},
           {"Author,Ann\nid,text,tag\n1,a,b\n", R"(3={"id":"1","text":"a","tag":"b"})"},
           {"```csv\ntext\na\n```\n", R"(3={"text":"a"})"},
           {"Export\n\ntext\na\n", R"(4={"text":"a"})"},
       }) {
    EXPECT_EQ(read_all(content, "data.csv"), records) << content;
  }
}

TEST(TableReader, StrayQuotesSwallowNoRows) {
  for (const char separator : {'\t', ',', ';'}) {
    for (std::string content : {
             "question|answer\nMotto?|\"Onward\nPort?|Oban\nScreen?|It is 15\"\n",
             "question|answer\r\n\"Onward|a motto\r\n\r\n15\"|a screen\r\n",
             "question|answer\n\"Onward|a motto\nScreen?|It is 15\"\n",
             "question|answer\nMotto?|\"Onward\n15\"|a screen\n",
             "question|answer|\nMotto?|\"Onward|\nScreen?|It is 15\"|\n",
             "system|question|answer\n|Motto?|\"Onward\n|Screen?|It is 15\"\n",
             "question|answer\n\"Onward|It is 15\"\n",
         }) {
      std::ranges::replace(content, '|', separator);
      EXPECT_THAT(test::refusal([&] { records_of(content, "data.tsv"); }),
                  HasSubstr("data.tsv:2: the table has two readings: a quote"))
          << content;
    }
  }
}

TEST(TableReader, QuotesThatAreMeantStand) {
  for (const auto& [content, answer] : Cases{
           {"\"question\",\"answer\"\nq,\"a\nb,c\"\n", R"(a\nb,c)"},
           {"question,answer\nq,\"Dear Ann\nHello, again\"\n", R"(Dear Ann\nHello, again)"},
           {"question,answer\nq,\"a\nf(\"\"b\"\",c)\"\n", R"(a\nf(\"b\",c))"},
           {"question,answer\nq,\"a\nb,c\nd\"\n", R"(a\nb,c\nd)"},
           {"question\tanswer\nq\t\"if a:\n\tb\"\n", R"(if a:\n\tb)"},
       }) {
    EXPECT_EQ(records_of(content, "data.csv"), R"({"question":"q","answer":")" + answer + "\"}") << content;
  }
  std::string exported = "question,answer\nSum?,\"Add them\n1,000\"\n";
  for (int row = 0; row < 20; ++row) exported += "q,\"a, b\"\n";
  EXPECT_THAT(records_of(exported, "data.csv"),
              testing::StartsWith(R"({"question":"Sum?","answer":"Add them\n1,000"})"));
}

TEST(TableReader, ListColumnsTakeJsonPythonAndNumpy) {
  for (const auto& [cell, value] : Cases{
           {R"([{"a": "\ud83d\ude42\n\/", "b": [1, -2.5e3, true, null]}])",
            R"([{"a":"🙂\n/","b":[1,-2500.0,true,null]}])"},
           {R"([{'a': 'it\'s "\xe9\U0001f642"', 'b': (True, None,)}])", R"([{"a":"it's \"é🙂\"","b":[true,null]}])"},
           {"[{'a': array([1., 2.], dtype=float32)}\n {'a': nan}]", R"([{"a":[1.0,2.0]},{"a":null}])"},
           {"[ 1  2 -100]", "[1,2,-100]"},
           {"[1.e-05 9007199254740993]", "[1e-05,9007199254740993]"},
           {R"(['\\\'\t\u4f60\x41'])", R"(["\\'\t你A"])"},
           {R"(['\ud83d'])", R"("['\\ud83d']")"},
           {"[{'a' 1}]", R"("[{'a' 1}]")"},
           {std::string(9999, '['), '"' + std::string(9999, '[') + '"'},
           {"[1 2 ... 9]", R"("[1 2 ... 9]")"},
           {"[1], 'text': [2]", R"("[1], 'text': [2]")"},
           {"[1}", R"("[1}")"},
           {"['a", R"("['a")"},
       }) {
    std::string quoted;
    for (const char byte : cell) quoted.append(byte == '"' ? 2 : 1, byte);
    EXPECT_EQ(records_of("messages\n\"" + quoted + '"', "data.csv"), "{\"messages\":" + value + '}');
  }
  EXPECT_EQ(records_of("response,history,tools,images,prompt\n[1],,nan,[],[{'role': 'user'}]", "data.csv"),
            R"({"response":"[1]","images":[],"prompt":[{"role":"user"}]})");
}

TEST(Columns, RenameTheOutermostFieldsAllAtOnce) {
  const std::string renames = R"({"问": "query", "My Answer": "response", "a": "b", "b": "a", "log": "history"})";
  for (const auto& [record, renamed] : Cases{
           {R"({"\u95ee" : "a", "my_answer": {"a": "\"b\":"}})", R"({"query" : "a", "response": {"a": "\"b\":"}})"},
           {R"({"a": 1, "b": 2})", R"({"b": 1, "a": 2})"},
           {R"({"问": 1, "Query": 2})", R"({"query": 1, "": 2})"},
           {R"({"问": 1, "query": null})", R"({"query": 1, "": null})"},
           {R"({"问": null, "query": 2})", R"({"问": null, "query": 2})"},
           {R"({"a\)", R"({"a\)"},
       }) {
    EXPECT_EQ(read_all(record, "data.jsonl", renames), "1=" + renamed);
  }
  EXPECT_EQ(read_all("Title\n问;MY ANSWER;query;log\nq;r;old;[]", "data.csv", renames),
            R"(3={"query":"q","response":"r","history":[]})");
  EXPECT_EQ(read_all("a,b,text\n1,2,t", "data.csv", R"({"a": "_", "b": "_"})"), R"(2={"text":"t"})");
  EXPECT_THAT(test::refusal([] { read_all(R"({"a": 1, "b": 2})", "data.jsonl", R"({"a": "c", "b": "c"})"); }),
              HasSubstr("data.jsonl:1: columns gives both a and b the name c"));
  EXPECT_THAT(test::refusal([] { read_all("{}", "data.jsonl", R"({"a": 1})"); }), HasSubstr("columns: a must map to"));
}

}  // namespace
}  // namespace longhaul::data
