#include <gmock/gmock.h>

#include <algorithm>
#include <set>

#include "data/job.hpp"
#include "support/refusal.hpp"

namespace longhaul::data {
namespace {

namespace fs = std::filesystem;
using test::Job;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using Numbers = std::vector<int32_t>;

// Records that are known by their first token.
std::string numbered(int32_t begin, int32_t end) {
  std::string records;
  for (int32_t number = begin; number < end; ++number) records += str("{\"input_ids\": [", number, ", 0]}\n");
  return records;
}

Numbers numbers_of(Job& job, Split split = Split::training) {
  Numbers numbers;
  for (const Sample& sample : job.samples(2, split)) numbers.push_back(sample.tokens.front());
  return numbers;
}

std::set<int32_t> distinct(const Numbers& numbers) { return {numbers.begin(), numbers.end()}; }

TEST(Sources, DirectoriesAndGlobsListTheirDataFilesInOrder) {
  const test::Scratch scratch;
  for (const char* name : {"d/b.jsonl", "d/a.CSV.gz", "d/sub/deep/c.jsonl", "d/README.txt", "d/dataset_info.json",
                           "d/.cache/x.json", "d/notes.md", "odd[1]#2", "splits/train-0.json", "splits/test/0.json"}) {
    scratch.write(name, "{}");
  }
  scratch.write("d/empty.jsonl", "");
  fs::create_directory_symlink("..", scratch.path() / "d/sub/loop");
  const auto listed = [&](const std::string& entry) {
    std::vector<std::string> names;
    const std::string refusal = test::refusal([&] {
      const DataSource source = list_sources({scratch.path() / entry}, "val_dataset").at(0);
      for (const fs::path& file : source.files) names.push_back(file.lexically_relative(scratch.path()));
      if (source.count) names.push_back(std::to_string(*source.count));
    });
    return names.empty() ? refusal : join(names, " ");
  };
  EXPECT_EQ(listed("d"), "d/a.CSV.gz d/b.jsonl d/sub/deep/c.jsonl");
  EXPECT_EQ(listed("d/#7"), "d/a.CSV.gz d/b.jsonl d/sub/deep/c.jsonl 7");
  fs::create_directory(scratch.path() / "packed");
  scratch.write("packed/a.jsonl.xz", "x");
  EXPECT_EQ(listed("packed"), "packed/a.jsonl.xz");  // for the reader to refuse
  EXPECT_EQ(listed("d/*.jsonl"), "d/b.jsonl");
  EXPECT_EQ(listed("d/**/[b-c].json?#3"), "d/b.jsonl d/sub/deep/c.jsonl 3");
  EXPECT_EQ(listed("*/sub/de*"), "d/sub/deep/c.jsonl");
  EXPECT_EQ(listed("odd[1]#2"), "odd[1]#2");
  EXPECT_EQ(listed("odd[1]#2#5"), "odd[1]#2 5");
  EXPECT_EQ(listed("splits/**"), "splits/test/0.json splits/train-0.json");
  EXPECT_THAT(listed("splits"), HasSubstr("holds several splits"));
  EXPECT_THAT(listed("d/*.parquet"), HasSubstr("val_dataset: no file with content matches"));
  EXPECT_THAT(listed("absent.json#4"), HasSubstr("absent.json: No such file"));
  for (const char* count : {"0", "-1", "1e3", "", "99999999999999999999"}) {
    EXPECT_THAT(listed(str("d#", count)), HasSubstr("# must be followed by a positive number"));
  }
}

TEST(Sources, ASearchLeavesOutValidationDataAndLonghaulsOwnDirectories) {
  Job job("");
  const fs::path d = job.scratch.path() / "d";
  for (const char* name :
       {"train.jsonl", "val.jsonl", "run/logging.jsonl", "cache/a.json", "book.xlsx", ".old.jsonl"}) {
    job.scratch.write(str("d/", name), "{}");
  }
  fs::create_symlink("val.jsonl", d / "link.jsonl");
  fs::create_directory_symlink("d/run", job.scratch.path() / "output");
  job.config.val_dataset = {d / "./val.jsonl#1"};
  job.config.output_dir = job.scratch.path() / "output/";
  job.config.cache_dir = d / "cache";
  const auto source = [&](const fs::path& entry) {
    job.config.dataset = {entry};
    return sources_of(job.config, Split::training).at(0);
  };
  for (const fs::path& entry : {d, d / "**", d / "**/*.json*"}) {
    EXPECT_THAT(source(entry).files, ElementsAre(d / "train.jsonl")) << entry;
  }
  EXPECT_THAT(source(d).passed_over,
              ElementsAre(HasSubstr("1 as hidden"), HasSubstr("1 as part of cache_dir"),
                          HasSubstr("1 as part of output_dir"), HasSubstr("2 as part of val_dataset"),
                          AllOf(HasSubstr("1 for want of a data extension"), HasSubstr("book.xlsx"))));
  EXPECT_THAT(source(d / "val.jsonl").files, ElementsAre(d / "val.jsonl"));
  EXPECT_THAT(test::refusal([&] { source(d / "*/*.json*"); }), HasSubstr("passed over 1 as part of cache_dir"));

  job.config.output_dir = job.scratch.path();
  EXPECT_THAT(source(d / "t*").files, ElementsAre(d / "train.jsonl"));
}

TEST(Sources, ADirectorySkipsTheOtherRunsOfASweep) {
  Job job("");
  const fs::path d = job.scratch.path() / "d";
  for (const char* name : {"lang=en/a.jsonl", "seed=1/logging.jsonl"}) job.scratch.write(str("d/", name), "{}");
  job.config.output_dir = d / "seed=2";
  job.config.dataset = {d, d / "**/*.jsonl", d / "seed=1"};
  const std::vector<DataSource> sources = sources_of(job.config, Split::training);
  EXPECT_THAT(sources.at(0).files, ElementsAre(d / "lang=en/a.jsonl"));
  EXPECT_EQ(sources.at(1).files, sources.at(0).files);
  EXPECT_THAT(sources.at(2).files, ElementsAre(d / "seed=1/logging.jsonl"));
}

TEST(Mixing, ACountTakesWholePassesAndThenASampleWithoutRepeats) {
  Job job(numbered(0, 3));
  job.scratch.write("more/1.jsonl", numbered(10, 12));
  job.scratch.write("more/2.csv", "input_ids\n\"[12, 0]\"\n\"[13, 0]\"");
  job.config.dataset = {job.config.dataset[0] + "#8", job.scratch.path() / "more#3"};
  job.config.dataset_shuffle = false;
  EXPECT_THAT(numbers_of(job), ElementsAre(0, 1, 2, 0, 1, 2, 0, 1, 10, 11, 12));
  EXPECT_THAT(job.report.tally.describe(),
              AllOf(HasSubstr("11 samples kept"), HasSubstr("3 samples with 6 tokens from")));

  job.config.dataset = {job.scratch.write("data.jsonl", numbered(0, 100)).string() + "#5"};
  job.config.dataset_shuffle = true;
  const Numbers drawn = numbers_of(job);
  EXPECT_THAT(drawn, ElementsAre(3, 45, 48, 67, 96));  // stored runs resume on these
  ++job.config.data_seed;
  EXPECT_NE(numbers_of(job), drawn);
  job.config.streaming = true;
  EXPECT_THAT(numbers_of(job), ElementsAre(0, 1, 2, 3, 4));
}

TEST(Mixing, NoHeldOutRecordIsTrainedOn) {
  Job job(numbered(0, 40));
  const std::string file = job.config.dataset[0];
  job.config.split_dataset_ratio = 0.1;
  for (const bool shuffle : {false, true}) {
    for (const auto& [suffix, held_out, trained, different] :
         {std::tuple{"", 4, 36, 36}, {"#25", 2, 23, 23}, {"#2", 1, 1, 1}, {"#130", 4, 126, 36}}) {
      job.config.dataset = {file + suffix};
      job.config.dataset_shuffle = shuffle;
      const Numbers validation = numbers_of(job, Split::validation), training = numbers_of(job);
      EXPECT_EQ(validation.size(), held_out);
      EXPECT_EQ(distinct(validation).size(), held_out);
      EXPECT_EQ(training.size(), trained);
      EXPECT_EQ(distinct(training).size(), different);
      for (const int32_t number : validation) EXPECT_FALSE(distinct(training).contains(number));
    }
  }
  job.config.dataset = {file + "#1"};
  EXPECT_THAT(test::refusal([&] { job.samples(); }), HasSubstr("cannot be both trained on and held out"));
}

TEST(Mixing, NorIsACopyOfOne) {
  Job job(numbered(0, 4));
  job.config.dataset.push_back(job.scratch.write("other.jsonl", R"({"id": 1, "input_ids": [3, 0]})"
                                                                "\n" +
                                                                    numbered(7, 10)));
  job.config.dataset.push_back(job.config.dataset[0]);
  job.config.split_dataset_ratio = 0.25;
  job.config.dataset_shuffle = false;
  job.config.strict = true;
  EXPECT_THAT(numbers_of(job, Split::validation), ElementsAre(3, 9));
  EXPECT_THAT(numbers_of(job), ElementsAre(0, 1, 2, 7, 8, 0, 1, 2));
  EXPECT_THAT(job.report.tally.describe(),
              AllOf(HasSubstr("1 record dropped: repeats a held-out"), HasSubstr("other.jsonl:1")));
}

TEST(Mixing, ValidationTakesColumnsAndNeverRepeats) {
  Job job("");
  job.config.val_dataset = {job.scratch.write("val.tsv", "Ids\tx\n[1, 0]\t\n[2, 0]\t\n[3]\t\ty\n").string() + "#9"};
  job.config.columns = R"({"ids": "input_ids", "sistem": "system"})";
  EXPECT_THAT(numbers_of(job, Split::validation), ElementsAre(1, 2));
  EXPECT_THAT(job.report.tally.describe(),
              AllOf(HasSubstr("val.tsv:4: it has 3 cells"), HasSubstr("no record has the field sistem")));
  job.config.strict = true;
  EXPECT_THAT(test::refusal([&] { job.samples(1, Split::validation); }),
              HasSubstr("val.tsv:4: not a row of the table"));
}

}  // namespace
}  // namespace longhaul::data
