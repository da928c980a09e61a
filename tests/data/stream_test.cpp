#include <gmock/gmock.h>

#include <numeric>

#include "longhaul/data/cache.hpp"

#include "data/job.hpp"
#include "data/stream/batch_maker.hpp"
#include "data/stream/wire.hpp"
#include "support/refusal.hpp"

namespace longhaul::data {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using Batches = std::vector<StreamBatch>;

// Records of three tokens, of which the first two spell the record's number.
std::string numbered(int64_t begin, int64_t end) {
  std::string records;
  for (int64_t number = begin; number < end; ++number) {
    records += str("{\"input_ids\": [", 100 + number / 100, ", ", 100 + number % 100, ", 1]}\n");
  }
  return records;
}

std::vector<int64_t> numbers_in(const Batches& batches) {
  std::vector<int64_t> numbers;
  for (const StreamBatch& batch : batches) {
    for (const Row& row : batch.rows) {
      for (size_t at = 0; at < row.tokens.size(); at += 3) {
        numbers.push_back(int64_t{row.tokens[at] - 100} * 100 + row.tokens[at + 1] - 100);
      }
    }
  }
  return numbers;
}

std::vector<int64_t> counting(int64_t begin, int64_t end) {
  std::vector<int64_t> numbers(end - begin);
  std::iota(numbers.begin(), numbers.end(), begin);
  return numbers;
}

std::vector<int64_t> sorted(std::vector<int64_t> numbers) {
  std::ranges::sort(numbers);
  return numbers;
}

std::vector<Row> rows_in(const Batches& batches) {
  std::vector<Row> rows;
  for (const StreamBatch& batch : batches) rows.insert(rows.end(), batch.rows.begin(), batch.rows.end());
  return rows;
}

struct StreamJob : test::Job {
  explicit StreamJob(const std::string& records) : Job(records) {
    config.streaming = true;
    config.packing = config.dataset_shuffle = false;
  }

  // Up to the end of the pass, or `most` batches.
  Batches read(const StreamStart& from = {}, size_t most = SIZE_MAX, int threads = 1) {
    const stream::Corpus corpus(config, model);
    stream::Pulse pulse;
    stream::BatchMaker maker(corpus, pulse, from, batch_rows, threads);
    Batches batches{maker.next()};
    while (!batches.back().ends_pass && batches.size() < most) batches.push_back(maker.next());
    records_read = pulse.records_read;
    return batches;
  }

  std::vector<Row> prepared_rows() {
    const RowFile file = prepare_rows(config, model, 1);
    std::vector<RowEntry> index(file.counts().rows + 1);
    file.read_index(index.data());
    std::vector<Row> rows;
    for (size_t at = 0; at + 1 < index.size(); ++at) rows.push_back(file.read(index.data(), at));
    return rows;
  }

  std::string fingerprint() const { return stream::Corpus(config, model).fingerprint; }
  std::string refusal() {
    return test::refusal([&] { read(); });
  }

  int64_t batch_rows = 16, records_read = 0;
};

TEST(Stream, TrainsAPassesShortLastBatchAndNeverSpansTwo) {
  for (const int64_t records : {1, 15, 16, 17, 32}) {
    StreamJob job(numbered(0, records));
    const stream::Corpus corpus(job.config, job.model);
    stream::Pulse pulse;
    stream::BatchMaker maker(corpus, pulse, {}, 16, 1);
    for (int pass = 0; pass < 3; ++pass) {
      for (int64_t first = 0; first < records; first += 16) {
        const StreamBatch batch = maker.next();
        EXPECT_EQ(numbers_in({batch}), counting(first, std::min(records, first + 16)));
        EXPECT_EQ(batch.ends_pass, first + 16 >= records);
        EXPECT_NEAR(batch.share, batch.ends_pass ? 0 : static_cast<double>(first + 16) / static_cast<double>(records),
                    0.02);
      }
    }
  }
}

TEST(Stream, ShufflesWithinItsBufferAndAnewEachPass) {
  StreamJob job(numbered(0, 500));
  job.config.dataset_shuffle = true;
  for (const int64_t size : {int64_t{2}, int64_t{30}, int64_t{499}, int64_t{500}, INT64_MAX}) {
    job.config.shuffle_buffer_size = size;
    const std::vector<int64_t> order = numbers_in(job.read());
    EXPECT_EQ(sorted(order), counting(0, 500));
    EXPECT_NE(order, numbers_in(job.read({1})));
    int64_t earliest = 0;
    for (int64_t at = 0; at < 500; ++at) earliest = std::max(earliest, order[at] - at);
    EXPECT_LT(earliest, size);
    EXPECT_GE(earliest, std::min<int64_t>(size, 500) * 3 / 4);
  }
  const std::vector<int64_t> order = numbers_in(job.read());
  ++job.config.data_seed;
  EXPECT_NE(order, numbers_in(job.read()));
}

TEST(Stream, MixesDatasetsEvenlyAndTakesTheFirstN) {
  StreamJob job(numbered(0, 900));
  job.scratch.write("shards/a.jsonl", numbered(1000, 1100));
  job.scratch.write("shards/b.jsonl", numbered(1100, 3000));
  job.config.dataset.push_back(job.scratch.path() / "shards#300");
  job.config.dataset.push_back(job.scratch.write("few.jsonl", numbered(5000, 5002)).string() + "#9");
  std::vector<int64_t> all = counting(0, 900);
  std::ranges::copy(counting(1000, 1300), std::back_inserter(all));
  all.insert(all.end(), {5000, 5001});
  const Batches in_order = job.read();
  EXPECT_EQ(numbers_in(in_order), all);
  EXPECT_THAT(in_order.back().tally, HasSubstr("few.jsonl#9 has only 2 records"));

  job.config.dataset_shuffle = true;
  job.config.shuffle_buffer_size = 4;
  const std::vector<int64_t> mixed = numbers_in(job.read());
  EXPECT_EQ(sorted(mixed), all);
  for (int64_t at = 0; at < 1200; at += 200) {
    const auto from_first = std::count_if(&mixed[at], &mixed[at + 200], [](int64_t number) { return number < 900; });
    EXPECT_NEAR(from_first, 150, 6);
  }
}

TEST(Stream, ReadsMoreDatasetsThanItKeepsOpen) {
  StreamJob job(numbered(0, 3));
  job.config.dataset_shuffle = true;
  for (int64_t file = 1; file < 70; ++file) {
    job.config.dataset.push_back(job.scratch.write(str(file, ".jsonl"), numbered(3 * file, 3 * file + 3)));
  }
  EXPECT_EQ(sorted(numbers_in(job.read())), counting(0, 210));
}

TEST(Stream, GivesThePreparedRowsWhereItsWindowsCannotMatter) {
  StreamJob job(test::random_records(60, 40));
  job.model.max_length = 24;
  for (const char* strategy : {"delete", "left", "right", "split"}) {
    job.config.truncation_strategy = strategy;
    for (const bool packing : {false, true}) {
      job.config.packing = packing;
      EXPECT_EQ(rows_in(job.read()), job.prepared_rows()) << strategy;
    }
  }
  job.config.dataset = {job.scratch.write("long.jsonl", test::random_records(40, 1500))};
  job.config.packing_strategy = "concat";
  job.model.max_length = 8;  // some records fill a window, and some do not
  EXPECT_TRUE(rows_in(job.read()) == job.prepared_rows());
}

TEST(Stream, PacksWindowsNearlyFull) {
  StreamJob job(test::random_records(2000, 40));
  job.config.packing = job.config.dataset_shuffle = true;
  int64_t tokens = 0, wanted = 0;
  const std::vector<Row> rows = rows_in(job.read());
  for (const Row& row : rows) tokens += std::ssize(row.tokens);
  for (const Sample& sample : job.samples()) wanted += sample.size();
  EXPECT_EQ(tokens, wanted);
  EXPECT_GT(static_cast<double>(tokens), 0.99 * 128 * static_cast<double>(rows.size()));
}

// Each batch comes from a new reader that has only the position of the batch before.
void expect_resumes_everywhere(StreamJob& job) {
  const Batches whole = job.read({2});
  ASSERT_GT(whole.size(), 4);
  std::string position;
  double share = 0;
  for (const StreamBatch& wanted : whole) {
    const StreamBatch got = job.read({2, position}, 1, 3).front();
    ASSERT_TRUE(got.rows == wanted.rows) << position;
    ASSERT_EQ(std::tie(got.position, got.share, got.ends_pass),
              std::tie(wanted.position, wanted.share, wanted.ends_pass));
    EXPECT_TRUE(got.ends_pass || got.share >= share);
    EXPECT_LT(got.position.size(), 400);
    position = got.position;
    share = got.share;
  }
  EXPECT_TRUE(job.read({3, position}, 1).front().rows == job.read({3}, 1).front().rows);
}

TEST(Stream, ResumesAfterEveryBatchOnOtherThreads) {
  StreamJob job(test::random_records(150, 30) + "{}\n");
  job.scratch.write("shards/a.jsonl", "broken\n" + numbered(0, 70));
  job.scratch.write("shards/b.jsonl", test::random_records(3, 3000));
  job.scratch.write("shards/c.txt", "One line.\nAnother.\n");
  job.config.dataset.push_back(job.scratch.path() / "shards/*");
  job.config.truncation_strategy = "split";
  job.model.max_length = 8;
  job.batch_rows = 64;  // half a window of concat
  for (const int64_t buffer : {0, 7, 100, 1000}) {
    job.config.dataset_shuffle = buffer > 0;
    job.config.shuffle_buffer_size = std::max<int64_t>(1, buffer);
    for (const std::string packing : {"", "binpack", "concat"}) {
      SCOPED_TRACE(str("buffer ", buffer, ", packing ", packing));
      job.config.packing = !packing.empty();
      job.config.packing_strategy = packing.empty() ? "binpack" : packing;
      expect_resumes_everywhere(job);
    }
  }
}

TEST(Stream, ResumesBySeeking) {
  StreamJob job(numbered(0, 20000));
  job.config.dataset_shuffle = true;
  job.config.shuffle_buffer_size = 20;
  job.batch_rows = 19000;
  const Batches whole = job.read();
  EXPECT_TRUE(job.read({0, whole[0].position}).front().rows == whole[1].rows);
  EXPECT_LT(job.records_read, 1300);
}

TEST(Stream, NoticesChangedFilesButNotMovedOnes) {
  StreamJob job(numbered(0, 5000));
  const std::string fingerprint = job.fingerprint(), position = job.read({}, 2).back().position;
  job.config.dataset = {job.scratch.write("elsewhere/other.jsonl", numbered(0, 5000))};
  EXPECT_EQ(job.fingerprint(), fingerprint);
  EXPECT_EQ(numbers_in(job.read({0, position}, 1)), counting(32, 48));

  job.scratch.write("elsewhere/other.jsonl", numbered(0, 2500) + numbered(0, 1) + numbered(2501, 5000));
  EXPECT_NE(job.fingerprint(), fingerprint);
  job.config.dataset = {job.scratch.path() / "data.jsonl"};
  job.config.chat_template = "{{ messages }}";
  EXPECT_NE(job.fingerprint(), fingerprint);

  const stream::Corpus corpus(job.config, job.model);
  job.scratch.write("data.jsonl", numbered(0, 4999));
  stream::Pulse pulse;
  EXPECT_THAT(test::refusal([&] { stream::BatchMaker(corpus, pulse, {}, 1, 1).next(); }),
              HasSubstr("data.jsonl changed from"));
}

TEST(Stream, GoesOnInChangedDataByTheCountOfRecords) {
  StreamJob job(numbered(0, 300));
  const std::string position = job.read({}, 10).back().position;
  job.scratch.write("data.jsonl", "\n\n   " + numbered(1000, 1200));
  EXPECT_EQ(numbers_in(job.read({0, position})), counting(1159, 1200));  // with the last window again
  job.scratch.write("data.jsonl", numbered(0, 20));
  EXPECT_EQ(numbers_in(job.read({0, position})), counting(0, 20));
}

TEST(Stream, RefusesANewerPosition) {
  StreamJob job(numbered(0, 3));
  EXPECT_THAT(test::refusal([&] { job.read({0, R"({"format_version": 2})"}); }),
              HasSubstr("stream_position has format version 2"));
}

// Checkpoints hold such positions, so what follows one must never change.
TEST(Stream, KeepsTheOrderOfFormatVersionOne) {
  StreamJob job(numbered(0, 200));
  job.config.dataset.push_back(job.scratch.write("more.jsonl", numbered(1000, 1100)));
  job.config.dataset_shuffle = job.config.packing = true;
  job.config.shuffle_buffer_size = 10;
  job.model.max_length = 3;
  job.batch_rows = 6;
  const std::string position = R"({"format_version":1,"recipe":")" + stream::Corpus(job.config, job.model).recipe +
                               R"(","records":64,"lanes":[[0,0,1217,42,42,1217],[0,0,637,22,22,637]],"given":128,)"
                               R"("skipped_tokens":0,"rows_given":22,"stop_tokens":[],"has_chats":false,"share":)";
  const Batches whole = job.read({1});
  EXPECT_THAT(whole[24].position, testing::StartsWith(position));
  EXPECT_EQ(share_at(whole[24].position), whole[24].share);
  EXPECT_THAT(numbers_in(job.read({1, whole[24].position}, 1)), testing::ElementsAre(1048, 112, 100, 163, 158, 144));
}

TEST(Stream, RefusesAPassWithNothingToTrain) {
  EXPECT_THAT(StreamJob("").refusal(), HasSubstr("is empty"));
  EXPECT_THAT(StreamJob("[]").refusal(), HasSubstr("has no target to train on. Of 0 records"));
  EXPECT_THAT(StreamJob(R"({"input_ids": [1, 2], "labels": [-100, -100]})").refusal(), HasSubstr("has no target"));
  StreamJob job(numbered(0, 3));
  job.model.max_length = 2;
  job.config.max_dropped_share = 0.01;
  EXPECT_THAT(job.refusal(), AllOf(HasSubstr("has no target"), HasSubstr("3 dropped, longer than max_length 2")));
}

TEST(Stream, CountsBadRecordsOrFailsJustWhenTheirBatchIsDue) {
  StreamJob job(numbered(0, 32) + "{}\n" + R"({"input_ids": [1, 2, 3, 4]})" + "\n" + numbered(32, 40));
  job.model.max_length = 3;
  job.config.truncation_strategy = "right";
  const Batches lenient = job.read();
  EXPECT_TRUE(lenient.back().has_news);
  EXPECT_THAT(lenient.back().tally, AllOf(HasSubstr("42 records read, 1 dropped, 1 cut"), HasSubstr("data.jsonl:33")));

  job.config.strict = true;
  EXPECT_EQ(numbers_in(job.read({}, 1, 4)), counting(0, 16));
  EXPECT_THAT(test::refusal([&] { job.read({}, 2); }), HasSubstr("data.jsonl:33"));  // the second may be the last
}

TEST(Stream, JudgesItsLossesByItsFirstBufferAlone) {
  StreamJob job(numbered(0, 98) + "{}\n{}\n" + numbered(98, 150));
  job.config.max_dropped_share = 0.01;
  job.config.shuffle_buffer_size = 100;
  EXPECT_THAT(job.refusal(), AllOf(HasSubstr("2 of 100 records at the start of"), HasSubstr("data.jsonl:99")));
  job.config.has_begun = true;
  EXPECT_EQ(job.refusal(), "accepted");
  job.config.has_begun = false;
  job.config.shuffle_buffer_size = 98;
  EXPECT_EQ(numbers_in(job.read()), counting(0, 150));
}

TEST(Stream, FillsRowsToThePackingLength) {
  StreamJob job(numbered(0, 4) + R"({"input_ids": [1, 2, 3, 4, 5, 6, 7, 8, 9]})");
  job.config.packing = true;
  job.config.packing_length = 6;
  std::vector<std::vector<int32_t>> lengths;
  for (const Row& row : rows_in(job.read())) lengths.push_back(row.document_lengths);
  EXPECT_EQ(lengths, (std::vector<std::vector<int32_t>>{{3, 3}, {3, 3}, {9}}));
}

TEST(Stream, SaysSoWhenItsPositionNoLongerMeansTheSameRows) {
  StreamJob job(numbered(0, 200));
  job.config.packing = true;
  job.model.max_length = 6;
  const std::string before = stream::Corpus(job.config, job.model).recipe;
  std::string position = job.read({}, 2).back().position;
  job.model.max_length = 9;  // as if the same keys now gave other rows
  position.replace(position.find(before), before.size(), stream::Corpus(job.config, job.model).recipe);
  EXPECT_THAT(test::refusal([&] { job.read({0, position}); }), HasSubstr("resume_allow_changes: [dataset]"));
  job.config.resume_allow_changes = {"dataset"};
  EXPECT_EQ(numbers_in(job.read({0, position})), counting(0, 200));
}

TEST(Stream, TellsOfLossesLongBeforeALongPassEnds) {
  StreamJob job("{}\n" + numbered(0, 12000));
  job.batch_rows = 500;
  std::vector<size_t> told;
  const Batches batches = job.read();
  for (size_t at = 0; at < batches.size(); ++at) {
    if (batches[at].has_news) told.push_back(at);
  }
  EXPECT_THAT(told, testing::ElementsAre(1, 20, 23));
}

TEST(Stream, RemembersTheStopTokensAndTemplateOfEarlierLaunches) {
  StreamJob job(test::kChat + numbered(0, 100));
  const Batches whole = job.read();
  const StreamBatch resumed = job.read({0, whole[3].position}).back();
  job.samples();
  ASSERT_FALSE(job.report.stop_tokens.empty() || job.report.chat_template.empty());
  EXPECT_EQ(resumed.stop_tokens, job.report.stop_tokens);
  EXPECT_EQ(resumed.chat_template, job.report.chat_template);
}

TEST(Stream, ABatchCrossesTheWireWhole) {
  StreamJob job(test::kChat + test::random_records(200, 40));
  job.config.packing = true;
  const StreamBatch sent = job.read().front(), got = stream::from_bytes(stream::to_bytes(sent));
  const auto fields = [](const StreamBatch& b) {
    return std::tie(b.rows, b.ends_pass, b.share, b.position, b.stop_tokens, b.chat_template, b.tally, b.has_news);
  };
  EXPECT_TRUE(fields(got) == fields(sent));
}

}  // namespace
}  // namespace longhaul::data
