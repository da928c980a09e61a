#include <gmock/gmock.h>

#include <iterator>
#include <sstream>

#include "longhaul/data/sources.hpp"
#include "longhaul/io/hub_dataset.hpp"

#include "data/repository/name.hpp"
#include "data/repository/splits.hpp"
#include "support/refusal.hpp"
#include "support/scratch.hpp"

namespace longhaul::data::repository {
namespace {

using testing::HasSubstr;
using Cases = std::vector<std::pair<std::string, std::string>>;

std::vector<std::string> words_of(const std::string& text) {
  std::istringstream in(text);
  return {std::istream_iterator<std::string>(in), {}};
}

TEST(Repository, ANameHasSubsetsAndASplit) {
  for (const auto& [text, parts] : Cases{{"o/n", "o/n||"},
                                         {"hf::o/n:a/ b @test", "o/n|a+b|test"},
                                         {"o/n@train_sft", "o/n||train_sft"},
                                         {"/home/a@b/d:x", "/home/a@b/d|x|"},
                                         {"odd:dir@test", "odd:dir||test"},
                                         {"logs/10:00/*.jsonl", "logs/10:00/*.jsonl||"},
                                         {"logs/a@v?.jsonl", "logs/a@v?.jsonl||"},
                                         {"o/n:", "o/n:||"}}) {
    const Name name = parse_name(text, [](const std::filesystem::path& path) { return path == "odd:dir"; });
    EXPECT_EQ(str(name.place, '|', join(name.subsets, "+"), '|', name.split), parts);
  }
}

TEST(Repository, NamesOfFilesGiveTheSplits) {
  for (const auto& [files, wanted] :
       Cases{{"data/train_sft-00000-of-00001-ab.parquet data/test-00000-of-00001.parquet train.csv",
              "test: data/test-00000-of-00001.parquet; train_sft: data/train_sft-00000-of-00001-ab.parquet"},
             {"a/training/test.json a/my_dev/0.json testament/x.json",
              "train: a/training/test.json; validation: a/my_dev/0.json"},
             {"train1.jsonl.gz x-train.jsonl pretrain.jsonl my.eval.jsonl",
              "test: my.eval.jsonl; train: train1.jsonl.gz x-train.jsonl"},
             {"a.json b/c.jsonl stats.csv dataset_infos.json .x/a.json __pycache__/a.json load.py",
              "train: a.json b/c.jsonl"},
             {"a.parquet a.jsonl LICENSE.txt requirements.txt", "train: a.parquet"},
             {"load.py train.zip", ""}}) {
    std::vector<std::string> splits;
    for (const auto& [split, names] : files_by_split({}, words_of(files)))
      splits.push_back(split + ": " + join(names, " "));
    EXPECT_EQ(join(splits, "; "), wanted);
  }
  EXPECT_TRUE(lacks_shards({"a-00000-of-00002.parquet", "b-00001-of-00002.parquet"}));
  EXPECT_FALSE(lacks_shards({"a-00000-of-00002-x.parquet", "a-00001-of-00002-y.parquet", "one-of-us.json"}));
}

TEST(Repository, ALinkedFolderIsListedOnceUnderItsRealName) {
  const test::Scratch scratch;
  scratch.write("d/train/a.json", "x");
  scratch.write("outside/b.json", "x");
  for (const char* link : {"latest", "z"})
    std::filesystem::create_directory_symlink("train", scratch.path() / "d" / link);
  for (const char* link : {"y", "test"})
    std::filesystem::create_directory_symlink("../outside", scratch.path() / "d" / link);
  EXPECT_THAT(io::read_dataset_folder(scratch.path() / "d").files,
              testing::UnorderedElementsAre("train/a.json", "test/b.json"));
}

TEST(Repository, TheCardGivesSubsetsAndSplits) {
  const test::Scratch scratch;
  for (const std::string& name : words_of("no/a.json no/b.json no/t.json v/train.csv v/dev.csv v/test.csv all.txt")) {
    scratch.write("d/" + name, "x");
  }
  scratch.write("d/README.md",
                "\xEF\xBB\xBF---\r\nconfigs:\r\n- config_name: no\r\n  data_files:\r\n"
                "  - {split: train, path: ['./no/[ab].*']}\r\n  - {split: test, path: no/t.json}\r\n"
                "  - {split: extra, path: [no/a.json, no/gone.json]}\r\n"
                "- {config_name: 1.0, data_dir: v, default: true}\r\n"
                "- {config_name: plain, data_files: '*.txt'}\r\n---\r\nconfigs: prose");
  const auto listed = [&](const std::string& ending, const char* key) {
    std::vector<std::string> names;
    const std::string refusal = test::refusal([&] {
      for (const auto& file : files_of(list_sources({(scratch.path() / "d").string() + ending}, key))) {
        names.push_back(file.lexically_relative(scratch.path() / "d"));
      }
    });
    return names.empty() ? refusal : join(names, " ");
  };
  for (const auto& [ending, wanted] : Cases{{":no#3", "no/a.json no/b.json"},
                                            {":no@test", "no/t.json"},
                                            {":1.0/plain", "all.txt v/train.csv"},
                                            {":all", "all.txt no/a.json no/b.json v/train.csv"},
                                            {":validation", "v/dev.csv"},
                                            {"@train", "v/train.csv"}}) {
    EXPECT_EQ(listed(ending, "dataset"), wanted);
  }
  EXPECT_EQ(listed(":no/1.0", "val_dataset"), "no/t.json v/dev.csv");
  for (const auto& [ending, message] : Cases{{":other", "has no subset other; its subsets are no, 1.0, plain"},
                                             {":plan", "did you mean plain?"},
                                             {":no@dev", "d:no@NAME, with one of extra, test, train"},
                                             {":no@extra", "lacks a file that the card names"},
                                             {"", "holds several splits"}}) {
    EXPECT_THAT(listed(ending, "dataset"), HasSubstr(message));
  }
}

TEST(Repository, ACardIsReadHoweverItIsSaved) {
  const std::string card = "---\nconfigs: [{config_name: a, data_files: x}]\n---\nProse";
  std::string wide = "\xFF\xFE", with_returns;
  for (const char letter : card) {
    wide += {letter, '\0'};
    with_returns += letter == '\n' ? '\r' : letter;
  }
  for (const std::string& text :
       {card, wide, with_returns, std::string("---\nconfigs: []\nconfigs: [{config_name: a, data_files: x}]\n---"),
        std::string("---\nm: &m {config_name: b, data_files: x}\nconfigs: [{<<: *m, config_name: a}]\n---"),
        std::string("---\nm: &m {data_files: x}\nconfigs: [{<<: [{config_name: a}, *m]}]\n---")}) {
    const std::vector<Subset> subsets = parse_subsets(front_matter(text), "card");
    ASSERT_EQ(subsets.size(), 1) << text;
    EXPECT_EQ(subsets[0].name, "a");
    EXPECT_THAT(subsets[0].patterns.at("train"), testing::ElementsAre("x"));
  }
  EXPECT_EQ(front_matter("---\nProse below a rule"), "");
  EXPECT_THAT(test::refusal([] { front_matter("---\nconfigs: []\n# Title"); }), HasSubstr("--- must end the YAML"));
}

TEST(Repository, ABadCardIsRefused) {
  std::string bomb = "p: &p [" + join(std::vector<std::string>(300, "x")) + "]\nf: &f [";
  bomb += join(std::vector<std::string>(300, "{split: s, path: *p}")) + "]\nconfigs: [";
  bomb += join(std::vector<std::string>(300, "{config_name: c, data_files: *f}")) + "]";
  for (const auto& [yaml, message] : Cases{{"a: 1\nconfigs: [", "card line 2 is not valid YAML"},
                                           {"configs: {a: b}", "configs must be a list"},
                                           {"configs: [{data_files: x}]", "config_name must be text"},
                                           {"configs: [&c {<<: *c}]", "levels deep"},
                                           {bomb, "with its aliases written out"}}) {
    EXPECT_THAT(test::refusal([&, &text = yaml] { parse_subsets(text, "card"); }), HasSubstr(message));
  }
}

}  // namespace
}  // namespace longhaul::data::repository
