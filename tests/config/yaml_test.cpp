// A config as editors save it and as people type it.
#include <gmock/gmock.h>

#include "config/load.hpp"

namespace longhaul {
namespace {

using test::load;
using test::refusal_of;
using testing::HasSubstr;

template <class Unit>
std::string bytes_of(const std::basic_string<Unit>& text, bool big_endian) {
  std::string bytes;
  for (const Unit unit : text) {
    for (size_t at = 0; at < sizeof unit; ++at) {
      bytes += static_cast<char>(unit >> 8 * (big_endian ? sizeof unit - 1 - at : at));
    }
  }
  return bytes;
}

std::string repeated(const std::string& text, int times) {
  std::string result;
  while (times-- > 0) result += text;
  return result;
}

TEST(Yaml, ReadsEveryEncodingAndLineEnding) {
  std::vector<std::string> files{"\uFEFFsystem: |\n  é😀\n  b\n\uFEFFseed: 7\n", "system: |\r\n  é😀\r\n  b\r\nseed: 7",
                                 "system: |\r  é😀\r  b\rseed: 7\r"};
  const std::u16string narrow = u"\uFEFFsystem: |\r\n  é😀\r\n  b\r\nseed: 7\r\n";
  const std::u32string wide = U"\uFEFFsystem: |\n  é😀\n  b\nseed: 7\n";
  for (const bool big_endian : {false, true}) {
    for (const size_t start : {0, 1}) {
      files.push_back(bytes_of(narrow.substr(start), big_endian));
      files.push_back(bytes_of(wide.substr(start), big_endian));
    }
  }
  for (const std::string& file : files) {
    const RunConfig config = load(file);
    EXPECT_EQ(config.system, "é😀\nb\n");
    EXPECT_EQ(config.seed, 7);
  }
}

TEST(Yaml, ReadsEverySpellingOfAValue) {
  const std::vector<std::pair<std::string, std::vector<std::string>>> cases{
      {"learning_rate: ", {"0.00002", "2e-5", "2.0E-05", "+.00002", "'2e-5'", "2e-5  # tried 1e-5"}},
      {"max_steps: ", {"10000", "10_000", "1e4", "10000.0", "+10000", "\"10000\""}},
      {"strict: ", {"true", "True", "TRUE", "yes", "On", "1"}},
      {"tuner_type: ", {"lora", "LoRA"}},
      {"report_to: ", {"none", "None"}},
      {"dataset: ", {"[a b.jsonl]", "a b.jsonl", "\n- a b.jsonl", "\n  - 'a b.jsonl'\n---\n"}}};
  for (const auto& [key, values] : cases) {
    for (const std::string& value : values) EXPECT_EQ(to_json(load(key + value)), to_json(load(key + values[0])));
    EXPECT_NE(to_json(load(key + values[0])), to_json(load("")));
  }
  EXPECT_EQ(load("dataset: &files [a, b]\nval_dataset: *files").val_dataset.size(), 2U);
}

TEST(Yaml, KeepsANoBreakSpaceInText) {
  for (const char* value : {"Prêt\u00A0?", "'Prêt\u00A0?'", R"("Pr\xEAt\_?")", "|-\n  Prêt\u00A0?"}) {
    EXPECT_EQ(load(str("system: ", value, "\n#\u00A0a note\u00A0\n")).system, "Prêt\u00A0?");
  }
  EXPECT_EQ(load("system: |-\n  -\u00A0Oui\u00A0").system, "-\u00A0Oui\u00A0");
}

TEST(Yaml, NamesWhatItCannotRead) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"seed: 1\nsystem: caf\xE9\n", "line 2 is not Unicode text"},
      {str("seed: 1\nsystem: a", '\0', "b\n"), "line 2 is not Unicode text"},
      {bytes_of(std::u16string(u"\uFEFF```\nseed: 1\n"), false), "save the config as UTF-8"},
      {"seed: 1\n\x04\nstrict: true", "line 2 is not Unicode text"},
      {bytes_of(std::u16string(u"\uFEFFsystem: 'Be brief\r\nseed: 1\r\n"), false), "a quote is never closed"},
      {bytes_of(std::u32string(U"system: 'Be brief\nseed: 1\n"), true), "a quote is never closed"},
      {"seed:\u00A01\n", "line 1 has a no-break space (U+00A0)"},
      {"seed: 1\nmax_steps:\u00A05\nstrict: true\n", "line 2 has a no-break space (U+00A0)"},
      {"dataset:\n\u00A0\u00A0- a\n\u00A0\u00A0- b\nseed: 1\n", "has a no-break space"},
      {"dataset:\n  -\u00A0a\n", "line 2 has a no-break space"},
      {"columns:\n\u00A0\u00A0a: query\n", "line 2 has a no-break space"},
      {"seed: 1\noutput_dir: out\u00A0\n", "line 2 has a no-break space"},
      {"output_dir: out\u00A0# mine\n", "line 1 has a no-break space"},
      {"output_dir: 'out'\u00A0\nseed: 1\n", "line 1 has a no-break space"},
      {"\u200Bseed: 1\n", "line 1 has a space of no width (U+200B)"},
      {"seed: \u30001\n", "line 1 has a typographic space (U+3000)"},
      {"```yaml\nseed: 1\n```\n", "line 1 has a Markdown code fence"},
      {"columns:\n\tscore: rating\n", "line 2 is indented with a tab"},
      {"~~~\nseed: 1\n~~~\n", "line 1 has a Markdown code fence"},
      {"system: |\n  ```\n  a\nseed: 1\n```\n", "line 5 has a Markdown code fence"},
      {"system: \"Be brief\nlearning_rate: 1e-4\n", "a quote is never closed"},
      {"system: 'Be brief\r\nlearning_rate: 1e-4\r\n\r\n", "a quote is never closed"},
      {"{\"seed\": 1},\n", "line 1 is not valid YAML: a comma"},
      {"seed: 1\nmax_steps:5\n", "line 2 is not valid YAML: end of map not found; indent keys alike"},
      {"seed: 1\n---\nseed: 2\n", "line 3: seed is given twice"},
      {"columns: {a: query, a: response}", "a is given twice"},
      {"columns: {<<: {a: query}}", "merge key"},
      {"[a]: 1", "a key must be a word"},
      {"max_length: 4,096", "must be a whole number"},
      {"learning_rate: 0,001", "must be a number"},
      {"Max_Length: 8", "did you mean max_length?"}};
  for (const auto& [yaml, message] : cases) EXPECT_THAT(refusal_of(yaml), HasSubstr(message));
  EXPECT_THAT(refusal_of("", {"--columns", "{a: 'b}"}), HasSubstr("--columns is not valid YAML"));
}

TEST(Yaml, BoundsAliasesNestingAndSize) {
  std::string doubling = "k0: &k0 [a, a]\n", keys;
  for (int level = 1; level < 30; ++level)
    doubling += str('k', level, ": &k", level, " [*k", level - 1, ", *k", level - 1, "]\n");
  for (int key = 0; key <= 1000; ++key) keys += str('k', key, ": 1\n");
  const std::vector<std::pair<std::string, std::string>> cases{
      {doubling, "limit of 100,000 values"},
      {"dataset: [&long " + std::string(100'000, 'a') + repeated(", *long", 400) + "]", "or 32.0 MiB"},
      {"columns: " + repeated("[", 40) + repeated("]", 40), "limit of 32 levels"},
      {"columns: " + repeated("[", 20'000), "limit of 32 levels"},
      {keys, "limit of 1,000 keys"},
      {std::string(9 << 20, '#'), "limit of 8.0 MiB"}};
  for (const auto& [yaml, message] : cases) EXPECT_THAT(refusal_of(yaml), HasSubstr(message));
}

}  // namespace
}  // namespace longhaul
