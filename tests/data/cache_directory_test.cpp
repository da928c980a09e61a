#include "data/cache_directory.hpp"

#include <fcntl.h>
#include <gmock/gmock.h>
#include <sys/stat.h>

#include <array>
#include <thread>

#include "longhaul/data/cache.hpp"
#include "longhaul/io/files.hpp"

#include "data/content_digest.hpp"
#include "data/job.hpp"

namespace longhaul::data {
namespace {

namespace fs = std::filesystem;
using test::Job;

fs::path prepare_with_seed(Job& job, int64_t seed = 0) {
  job.config.data_seed = seed;
  return prepare_rows(job.config, job.model, 1).path();
}

// File times are coarse, so the order of use is set outright.
fs::path used_days_ago(const fs::path& file, int64_t days) {
  const timespec then{.tv_sec = std::time(nullptr) - days * 24 * 60 * 60, .tv_nsec = 0};
  const std::array times{then, then};
  EXPECT_EQ(::utimensat(AT_FDCWD, file.c_str(), times.data(), 0), 0);
  return file;
}

std::vector<bool> remain(const std::vector<fs::path>& files) {
  std::vector<bool> found;
  found.reserve(files.size());
  for (const fs::path& file : files) found.push_back(fs::exists(file));
  return found;
}

int mode_of(const fs::path& file) { return static_cast<int>(fs::status(file).permissions()); }

TEST(CacheDirectory, RowsAreNoMoreReadableThanTheirSources) {
  const mode_t mask = ::umask(022);
  Job job(test::kChat);
  for (const auto& entry : fs::directory_iterator(job.model.directory)) ::chmod(entry.path().c_str(), 0644);
  const fs::path data = job.scratch.write("d/data.jsonl", test::kChat);
  job.config.dataset = {data};
  for (const fs::path& directory : {job.scratch.path(), job.model.directory}) ::chmod(directory.c_str(), 0755);
  int64_t seed = 0;
  const int reachable = mode_of(prepare_with_seed(job, ++seed));  // which depends on the directories above the test's
  EXPECT_EQ(reachable & ~0644, 0);
  for (const auto& [file, directory, wanted] :
       {std::array{0600, 0755, 0600}, {0640, 0755, 0640}, {0604, 0755, 0600}, {0644, 0700, 0600}, {0644, 0750, 0640}}) {
    ::chmod(data.c_str(), file);
    ::chmod(data.parent_path().c_str(), directory);
    EXPECT_EQ(mode_of(prepare_with_seed(job, ++seed)), wanted & reachable) << std::oct << file << " in " << directory;
  }
  ::chmod(data.c_str(), 0600);
  EXPECT_EQ(mode_of(prepare_with_seed(job, 1)), 0600);  // a file from before, found again

  ::chmod(data.c_str(), 0644);
  ::chmod((job.model.directory / "chat_template.jinja").c_str(), 0600);
  EXPECT_EQ(mode_of(prepare_with_seed(job, ++seed)), 0600);
  ::umask(mask);
}

TEST(CacheDirectory, EveryCopyOfADatasetFollowsItsMode) {
  Job job(test::random_records(20, 100));
  job.config.split_dataset_ratio = 0.2;
  const fs::path seeded = prepare_with_seed(job, 1),
                 held_out = prepare_rows(job.config, job.model, 1, Split::validation).path();
  const fs::path other = job.scratch.write("cache/" + row_file_name(std::string(32, 'a'), std::string(32, 'a')), "");
  for (const fs::path& file : {seeded, held_out, other}) ::chmod(file.c_str(), 0644);
  ::chmod((job.scratch.path() / "data.jsonl").c_str(), 0600);
  job.config.split_dataset_ratio = 0;
  prepare_with_seed(job, 2);
  EXPECT_EQ((std::array{mode_of(seeded), mode_of(held_out), mode_of(other)}), (std::array{0600, 0600, 0644}));
}

TEST(CacheDirectory, KeepsTheCopiesThatWereUsedLast) {
  Job job(test::kChat);
  job.config.cache_copies = 2;
  const fs::path released = used_days_ago(job.scratch.write("cache/rows-" + std::string(32, 'a') + ".h5", ""), 99);
  const fs::path foreign = used_days_ago(job.scratch.write("cache/rows-of-mine.h5", ""), 99);
  const fs::path first = used_days_ago(prepare_with_seed(job, 1), 3),
                 second = used_days_ago(prepare_with_seed(job, 2), 2);
  prepare_with_seed(job, 1);
  const fs::path third = prepare_with_seed(job, 3);
  EXPECT_EQ(remain({first, second, third, released, foreign}), (std::vector{true, false, true, true, true}));

  used_days_ago(first, 31);
  job.scratch.write("data.jsonl", "{\"input_ids\": [1, 2]}");
  prepare_with_seed(job);
  EXPECT_EQ(remain({first, third}), (std::vector{false, true}));

  job.config.cache_copies = 1;
  for (int edit = 3; edit < 15; ++edit) {
    job.scratch.write("data.jsonl", str("{\"input_ids\": [1, ", edit, "]}"));
    used_days_ago(prepare_with_seed(job), 1);
  }
  EXPECT_EQ(std::distance(fs::directory_iterator(job.config.cache_dir), {}), 8 + 2);
}

TEST(CacheDirectory, KeepsWhatAnUnfinishedRunNeeds) {
  Job job(test::kChat);
  job.config.cache_copies = 1;
  std::vector<fs::path> files;
  for (const char* run : {"stopped", "finished", "deleted"}) {
    fs::create_directory(job.model.claimant = job.scratch.path() / run);
    files.push_back(used_days_ago(prepare_with_seed(job, std::ssize(files)), 99));
  }
  job.model.claimant.clear();
  job.config.output_dir = job.scratch.path() / "finished";
  release_claims(job.config, Claims::of_earlier_launches);
  prepare_with_seed(job, 8);
  EXPECT_EQ(remain(files), (std::vector{true, true, true}));

  fs::remove(job.scratch.path() / "deleted");
  release_claims(job.config, Claims::all);
  EXPECT_EQ(remain(files), (std::vector{true, false, false}));
}

TEST(ContentDigest, IsNotedForLargeFilesUntilTheyChangeInAnyWay) {
  const test::Scratch scratch;
  const std::vector<fs::path> files{scratch.write("a", std::string(33 << 20, 'a')), scratch.write("b", "b")};
  const fs::path cache = scratch.path() / "cache";
  const std::string digest = content_digest(files, 1);
  while (!fs::exists(cache)) {  // until the files' times are old enough to be trusted
    ASSERT_EQ(noted_content_digest(files, 3, cache), digest);
    std::this_thread::sleep_for(std::chrono::milliseconds(500));
  }
  const fs::path note_file = fs::directory_iterator(cache)->path();
  EXPECT_EQ(mode_of(note_file), 0600);
  Json note = read_note(note_file);
  note["digest"] = "from the note";
  write_note(note_file, note);
  EXPECT_EQ(noted_content_digest(files, 1, cache), "from the note");

  const auto written = fs::last_write_time(files[0]);
  io::File(files[0], io::File::Mode::update).write((32 << 20) + 5, "b", 1);
  fs::last_write_time(files[0], written);
  EXPECT_NE(content_digest(files, 1), digest);
  EXPECT_EQ(noted_content_digest(files, 1, cache), content_digest(files, 2));
}

}  // namespace
}  // namespace longhaul::data
