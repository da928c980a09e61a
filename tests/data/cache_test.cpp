#include "longhaul/data/cache.hpp"

#include <gmock/gmock.h>

#include <functional>
#include <future>
#include <set>
#include <utility>

#include "longhaul/io/files.hpp"

#include "data/job.hpp"
#include "support/refusal.hpp"

namespace longhaul::data {
namespace {

namespace fs = std::filesystem;
using test::Job;
using testing::HasSubstr;

RowFile prepare(const Job& job, int threads = 1) { return prepare_rows(job.config, job.model, threads); }

std::string said_by_preparing(const Job& job) {
  testing::internal::CaptureStderr();
  prepare(job);
  return testing::internal::GetCapturedStderr();
}

std::vector<Row> rows_of(const RowFile& file) {
  std::vector<RowEntry> index(file.counts().rows + 1);
  file.read_index(index.data());
  std::vector<Row> rows;
  rows.reserve(file.counts().rows);
  for (int64_t row = 0; row < file.counts().rows; ++row) rows.push_back(file.read(index.data(), row));
  return rows;
}

std::vector<Sample> documents_of(const std::vector<Row>& rows) {
  std::vector<Sample> documents;
  for (const Row& row : rows) {
    int64_t begin = 0;
    for (const int32_t length : row.document_lengths) {
      EXPECT_EQ(row.labels[begin], kNoLabel);
      Sample document = Sample{row.tokens, row.labels, row.weights}.slice(begin, begin + length);
      if (document.weights == std::vector<float>(length, 1)) document.weights.clear();
      documents.push_back(document);
      begin += length;
    }
    EXPECT_EQ(begin, std::ssize(row.tokens));
  }
  return documents;
}

int64_t files_in(const fs::path& directory) { return std::distance(fs::directory_iterator(directory), {}); }

TEST(Cache, RowsHoldEverySampleOnce) {
  Job job(test::random_records(60, 100));
  const std::vector<Sample> samples = job.samples();
  const std::vector<Row> packed = rows_of(prepare(job));
  EXPECT_LT(packed.size(), 40);
  EXPECT_THAT(documents_of(packed), testing::UnorderedElementsAreArray(samples));

  job.config.packing = false;
  const std::vector<Sample> shuffled = documents_of(rows_of(prepare(job)));
  EXPECT_NE(shuffled, samples);
  EXPECT_THAT(shuffled, testing::UnorderedElementsAreArray(samples));
  job.config.data_seed = 1;
  EXPECT_NE(documents_of(rows_of(prepare(job))), shuffled);

  job.config.dataset_shuffle = false;
  EXPECT_EQ(prepare(job).counts().rows, 60);
  EXPECT_EQ(documents_of(rows_of(prepare(job))), samples);
}

TEST(Cache, ConcatenationKeepsTheTargetAtEachCut) {
  Job job(R"({"input_ids": [1, 2, 3, 4, 5, 6], "loss_scale": [1, 1, 1, 1, 1, 2]})"
          "\n"
          R"({"input_ids": [7, 8, 9]})");
  job.model.max_length = 5;
  job.config.packing_strategy = "concat";
  job.config.dataset_shuffle = false;
  EXPECT_THAT(rows_of(prepare(job)),
              testing::ElementsAre(Row{{1, 2, 3, 4, 5}, {kNoLabel, 2, 3, 4, 5}, {}, {5}},
                                   Row{{5, 6, 7, 8, 9}, {kNoLabel, 6, kNoLabel, 8, 9}, {1, 2, 1, 1, 1}, {2, 3}}));
}

// Checkpoints hold the fingerprint: if this value changes, no stored run resumes.
TEST(Cache, TheFingerprintDependsOnTheRowsAlone) {
  Job job(test::random_records(60, 100));
  const RowFile first = prepare(job);
  EXPECT_EQ(first.fingerprint(), "3016febdc371b594f6c010a5ddad336a");
  job.config.dataset = {job.scratch.write("moved.jsonl", "\n" + test::random_records(60, 100))};
  const RowFile second = prepare(job, 3);
  EXPECT_NE(second.path(), first.path());
  EXPECT_EQ(second.fingerprint(), first.fingerprint());
}

TEST(Cache, ASecondLaunchDoesNoWork) {
  const Job job(test::random_records(9, 100) + "{\n");
  EXPECT_THAT(said_by_preparing(job), HasSubstr("tokenizing"));
  const auto written = fs::last_write_time(prepare(job).path());
  EXPECT_THAT(said_by_preparing(job),
              testing::AllOf(HasSubstr("nothing is tokenized or packed"), testing::Not(HasSubstr("tokenizing")),
                             HasSubstr("9 samples kept"), HasSubstr("data.jsonl:10"), HasSubstr("% full")));
  EXPECT_EQ(fs::last_write_time(prepare(job).path()), written);
}

TEST(Cache, EveryInputIsInTheKey) {
  Job job("{\"input_ids\": [1, 2]}");
  RunConfig& config = job.config;
  const auto edit = [&](const char* name) { std::ofstream(job.scratch.path() / name, std::ios::app) << ' '; };
  const std::vector<std::function<void()>> changes{
      [] {},
      [&] { job.scratch.write("data.jsonl", "{\"input_ids\": [1, 3]}"); },
      [&] { config.dataset.push_back(config.dataset[0]); },
      [&] { edit("model/tokenizer.json"); },
      [&] { edit("model/tokenizer_config.json"); },
      [&] { edit("model/special_tokens_map.json"); },
      [&] { edit("model/chat_template.jinja"); },
      [&] { job.scratch.write("model/additional_chat_templates/tool_use.jinja", "a"); },
      [&] { config.chat_template = job.scratch.write("own.jinja", "a"); },
      [&] { edit("own.jinja"); },
      [&] { config.system = ""; },
      [&] { config.system = "a"; },
      [&] { config.use_chat_template = false; },
      [&] { config.truncation_strategy = "split"; },
      [&] { config.strict = true; },
      [&] { config.data_seed = 0; },
      [&] { config.dataset_shuffle = false; },
      [&] { config.given.erase("global_batch_size"); },
      [&] { config.given.insert("truncation_strategy"); },
      [&] { config.packing_length = 50; },
      [&] { config.packing_strategy = "concat"; },
      [&] { config.packing = false; },
      [&] { ++job.model.max_length; },
      [&] { --job.model.vocab_size; },
      [&] { config.loss_scale = "all"; },
      [&] { config.columns = R"({"a": "b"})"; },
      [&] { config.dataset = {job.scratch.write("a.csv", "input_ids\tid\n[1 2]\n[3 4]\n[5 6]")}; },
      [&] { config.dataset = {job.scratch.write("a.txt", "input_ids\tid\n[1 2]\n[3 4]\n[5 6]")}; },
      [&] { config.dataset = {job.scratch.path() / "a.csv#3"}; },
      [&] { config.dataset = {job.scratch.path() / "a.csv#4"}; },
      [&] { config.split_dataset_ratio = 0.5; },
      [&] { config.split_dataset_ratio = 0.7; },
  };
  std::set<fs::path> files;
  for (const auto& change : changes) {
    change();
    EXPECT_TRUE(files.insert(prepare(job).path()).second) << "change " << files.size();
  }
  EXPECT_FALSE(files.contains(prepare_rows(config, job.model, 1, Split::validation).path()));
}

TEST(Cache, ARunFindsTheRowsWhoseLengthItsFirstLaunchChose) {
  Job job(test::random_records(100, 20));
  job.config.given.clear();
  const RowFile first = prepare(job);
  EXPECT_GT(first.counts().rows, 96);
  settle_lengths(job.config, first.size());
  EXPECT_EQ(prepare(job).path(), first.path());
  job.config.packing_length = 100;
  EXPECT_LT(prepare(job).counts().rows, 20);
}

TEST(Cache, RefusesADatasetThatLosesTooMuchUnlessThatWasAskedFor) {
  const std::string sound = test::random_records(198, 20),
                    too_long = str("{\"input_ids\": [", join(std::vector(200, 1)), "]}\n");
  const std::string masked =
      R"({"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "No", "loss": false}]})"
      "\n";
  Job job(sound + "{\n" + too_long);
  job.config.max_dropped_share = default_config().max_dropped_share;
  const auto verdict = [&](Split split = Split::training) {
    return test::refusal([&] { prepare_rows(job.config, job.model, 1, split); });
  };
  EXPECT_EQ(verdict(), "accepted");

  job.scratch.write("data.jsonl", sound + "{\n" + too_long + too_long + masked + masked);
  for (const char* source : {"the records", "the cache"}) {
    EXPECT_THAT(verdict(),
                testing::AllOf(HasSubstr("dataset: 3 of 203 records in "),
                               testing::ContainsRegex("1 not valid JSON, first at .*data.jsonl:199"),
                               testing::ContainsRegex("2 longer than max_length 128, first at .*data.jsonl:200"),
                               HasSubstr("set max_dropped_share: 0.02")))
        << "from " << source;
  }
  job.config.has_begun = true;
  EXPECT_EQ(verdict(), "accepted");
  job.config.has_begun = false;
  job.config.given.insert("truncation_strategy");
  EXPECT_EQ(verdict(), "accepted");

  job.config.dataset = {
      job.scratch.write("same.jsonl", str(test::kChat, test::kChat, test::kChat) + sound + test::kChat)};
  job.config.dataset_shuffle = false;
  job.config.split_dataset_ratio = 0.001;
  EXPECT_THAT(said_by_preparing(job), HasSubstr("3 records dropped: repeats a held-out record"));

  job.config.split_dataset_ratio = 0;
  job.config.val_dataset = {job.config.dataset[0], job.scratch.write("small.jsonl", "{}\n")};  // 0.5% of both
  EXPECT_THAT(verdict(Split::validation), HasSubstr("val_dataset: 1 of 1 record in "));
}

TEST(Cache, ValidationRowsAreInOrderAndHoldEachTargetOnce) {
  Job job(test::random_records(30, 100));
  job.config.val_dataset = std::exchange(job.config.dataset, {});
  job.config.packing = false;
  const auto documents = [&] {
    return documents_of(rows_of(prepare_rows(job.config, job.model, 1, Split::validation)));
  };
  const std::vector<Sample> samples = job.samples(1, Split::validation);
  EXPECT_EQ(samples.size(), 30);
  EXPECT_EQ(documents(), samples);
  job.config.packing = true;
  job.config.packing_strategy = "concat";
  EXPECT_THAT(documents(), testing::UnorderedElementsAreArray(samples));

  job.scratch.write("data.jsonl", R"({"input_ids": [1, 2, 3, 4, 5, 6]})");
  job.model.max_length = 3;
  EXPECT_THAT(documents(), testing::ElementsAre(Sample{{1, 2, 3}, {kNoLabel, 2, 3}},
                                                Sample{{3, 4, 5}, {kNoLabel, 4, 5}}, Sample{{5, 6}, {kNoLabel, 6}}));
}

TEST(Cache, DamageIsReportedAndRepaired) {
  const Job job(test::random_records(40, 100));
  const fs::path file = prepare(job).path();
  const std::string sound = io::read_file(file);
  const std::vector<Row> rows = rows_of(prepare(job));

  std::vector<std::string> damaged{"", sound.substr(0, sound.size() / 2)};
  for (const char* name :
       {"tokens", "labels", "weights", "document_lengths", "index", "summary", "fingerprint", "facts"}) {
    damaged.emplace_back(sound)[io::Hdf5Reader(file).dataset(name).offset() + 9] ^= 1;
  }
  damaged.emplace_back(sound)[60] ^= 1;  // HDF5's own structure
  for (const std::string& content : damaged) {
    io::write_file(file, content);
    EXPECT_THAT(said_by_preparing(job), HasSubstr("warning: the data cache is damaged and will be rebuilt"));
    EXPECT_TRUE(rows_of(RowFile(file)) == rows);
  }
}

TEST(Cache, ANewerFormatIsRefused) {
  const Job job("{\"input_ids\": [1, 2]}");
  io::Hdf5Writer writer(prepare(job).path());
  writer.set_integer("format_version", kRowFileVersion + 1);
  writer.finish();
  EXPECT_THAT(test::refusal([&] { prepare(job); }), HasSubstr("has format version 3"));
}

TEST(Cache, JobsMayPrepareAtOnce) {
  const Job job(test::random_records(500, 100));
  std::vector<std::future<std::vector<Row>>> others(3);
  for (auto& other : others) other = std::async(std::launch::async, [&] { return rows_of(prepare(job)); });
  const std::vector<Row> rows = rows_of(prepare(job));
  for (auto& other : others) EXPECT_TRUE(other.get() == rows);
  EXPECT_EQ(files_in(job.config.cache_dir), 1);
}

TEST(Cache, OnlyAbandonedTemporariesAreRemoved) {
  const Job job("{\"input_ids\": [1, 2]}");
  const fs::path live = job.scratch.write(io::temporary_beside("cache/rows-a.h5"), "");
  const fs::path dead = job.scratch.write(io::temporary_beside("cache/rows-b.h5"), "");
  const fs::path foreign = job.scratch.write(io::temporary_beside("cache/other"), "");
  for (const fs::path& old : {dead, foreign})
    fs::last_write_time(old, fs::last_write_time(old) - std::chrono::hours(48));
  prepare(job);
  EXPECT_TRUE(fs::exists(live) && fs::exists(foreign) && !fs::exists(dead));
}

TEST(Cache, AnUnusableDirectoryIsRefused) {
  Job job("{\"input_ids\": [1, 2]}");
  job.config.cache_dir = job.config.dataset[0] + "/cache";
  EXPECT_THAT(test::refusal([&] { prepare(job); }), HasSubstr("cache_dir: cannot write to"));
}

}  // namespace
}  // namespace longhaul::data
