#include <atomic>
#include <bit>
#include <cmath>
#include <thread>

#include "longhaul/checkpoint/room.hpp"
#include "longhaul/checkpoint/unsaved_weights.hpp"
#include "longhaul/cluster/watchdog.hpp"
#include "longhaul/io/hdf5.hpp"
#include "longhaul/io/model_weights.hpp"

#include "checkpoint/manifest.hpp"
#include "faults.hpp"
#include "shared_directory.hpp"
#include "support/descriptors.hpp"
#include "support/refusal.hpp"

namespace longhaul::checkpoint {
namespace {

namespace fs = std::filesystem;
using test::sample_manifest;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

class Saving : public test::SharedDirectory {
 protected:
  void SetUp() override {
    SharedDirectory::SetUp();
    on_root([&] { fs::create_directory(directory); });
  }

  std::string save(int64_t step, int64_t limit = 2, bool has_optimizer = true) const {
    Saver saver(world, directory, limit);
    return test::save_sample(saver, sample_manifest(step, has_optimizer), world).error;
  }
  fs::path at(int64_t step) const { return directory / str("checkpoint-", step); }
  std::set<std::string> listing() const {
    const std::set<std::string> names = names_in(directory);
    world.barrier("listing");
    return names;
  }
};

TEST_F(Saving, AnyLayoutReadsWhatAnyOtherWrote) {
  for (int writers = 1; writers <= world.size(); ++writers) {
    const cluster::Communicator ranks = world.split(world.rank() < writers ? 1 : 0, world.rank());
    if (world.rank() < writers) {
      Saver saver(ranks, directory, 9);
      saver.begin(sample_manifest(writers), test::sample_regions(sample_manifest(writers), ranks));
      std::optional<SaveOutcome> outcome;
      while (!(outcome = saver.poll())) std::this_thread::sleep_for(std::chrono::milliseconds(1));
      EXPECT_EQ(outcome->error, "");
      EXPECT_FALSE(saver.pending());
    }
    world.barrier("saving");
    EXPECT_TRUE(test::holds_sample_values(Checkpoint(at(writers))));
  }
}

TEST_F(Saving, ACheckpointAppearsWithoutAVote) {
  Saver saver(world, directory, 1);
  std::atomic<bool> is_told = !world.is_root();
  saver.begin(sample_manifest(1), test::sample_regions(sample_manifest(1), world), [&](double) { is_told = true; });
  for (int look = 0; look < 6000 && !(is_told && fs::exists(at(1))); ++look) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  EXPECT_TRUE(is_told);
  EXPECT_TRUE(fs::exists(at(1)));
  EXPECT_EQ(saver.finish()->error, "");
  EXPECT_TRUE(test::holds_sample_values(Checkpoint(at(1))));
  EXPECT_FALSE(fs::exists(at(1) / "receipts"));
  EXPECT_THAT(listing(), ElementsAre("checkpoint-1"));
}

TEST_F(Saving, TheManifestComesBackWhole) {
  save(3);
  const Checkpoint checkpoint(at(3));
  checkpoint.verify();
  const Manifest &stored = checkpoint.manifest(), wanted = sample_manifest(3);
  const Progress& progress = stored.progress;
  EXPECT_THAT((std::array{progress.step, progress.updates, progress.skipped_in_a_row, progress.epoch, progress.next_row,
                          progress.tokens}),
              ElementsAre(3, 2, 1, 2, 3, int64_t{1} << 40U));
  EXPECT_EQ(progress.unlogged, wanted.progress.unlogged);
  EXPECT_EQ(stored.tensors, wanted.tensors);
  EXPECT_EQ(stored.defining_keys, wanted.defining_keys);
  EXPECT_EQ(stored.data_fingerprint, "data");
  EXPECT_EQ(stored.source.config, wanted.source.config);
  EXPECT_THAT(stored.source.stop_tokens, ElementsAre(7));
  EXPECT_TRUE(test::holds_sample_values(checkpoint));
}

TEST_F(Saving, HundredsOfFilesNeedFewDescriptors) {
  on_root([&] {
    constexpr int64_t writers = 300;
    Contents contents{{.has_optimizer = false, .tensors = {{"vector", {writers}}}}, {}, {TensorRegions()}};
    for (int64_t rank = 0; rank < writers; ++rank) {
      const Box box{rank, 1, 0, 1};
      io::Hdf5Writer writer(directory / str(rank));
      writer.write(dataset_name("vector", Slot::weight, box), test::sample_values(0, Slot::weight, box));
      writer.finish();
      contents.files.push_back(describe_file(directory, str(rank)));
      contents.regions[0][0].push_back({rank, box});
    }
    write_contents(directory, contents);

    const auto descriptors = test::open_descriptors();
    const Checkpoint checkpoint(directory);
    std::vector<float> values(writers);
    checkpoint.read("vector", Slot::weight, {7, 1, 0, 1}, values.data());
    EXPECT_LE(test::open_descriptors(), descriptors + 2);
    checkpoint.read("vector", Slot::weight, {0, writers, 0, 1}, values.data());
    EXPECT_LE(test::open_descriptors(), descriptors + 32);
    EXPECT_EQ(values, test::sample_values(0, Slot::weight, {0, writers, 0, 1}));
  });
}

TEST_F(Saving, SumsComeBackBitForBit) {
  Manifest manifest = sample_manifest(1);
  manifest.progress.unlogged = {{"a", -0.0}, {"b", 5e-324}, {"c", -INFINITY}, {"d", NAN}, {"e", 1.0 / 3}};
  Saver saver(world, directory, 1);
  test::save_sample(saver, manifest, world);
  const Checkpoint checkpoint(at(1));
  for (const auto& [name, sum] : manifest.progress.unlogged) {
    EXPECT_EQ(std::bit_cast<uint64_t>(checkpoint.manifest().progress.unlogged.at(name)), std::bit_cast<uint64_t>(sum));
  }
}

TEST_F(Saving, DamageAnywhereIsFound) {
  Manifest manifest = sample_manifest(1);
  manifest.source.directory = directory / "base";
  on_root([&] {
    fs::create_directories(manifest.source.directory);
    io::write_file(manifest.source.directory / "tokenizer.json", "{}");
  });
  Saver saver(world, directory, 1);
  test::save_sample(saver, manifest, world);
  on_root([&] {
    const auto verdict = [&] { return test::refusal([&] { Checkpoint(at(1)).verify(); }); };
    std::vector<fs::directory_entry> files{fs::recursive_directory_iterator(at(1)), {}};
    std::erase_if(files, [](const fs::directory_entry& entry) { return entry.is_directory(); });
    EXPECT_EQ(std::ssize(files), world.size() + 3);
    for (const fs::directory_entry& entry : files) {
      for (auto offset = static_cast<int64_t>(entry.file_size()) - 1; offset >= 0; offset -= 211) {
        flip_a_bit(entry, offset);
        EXPECT_THAT(verdict(), HasSubstr("checkpoint-1 is damaged")) << entry << offset;
        flip_a_bit(entry, offset);
      }
      fs::rename(entry, directory / "away");
      EXPECT_THAT(verdict(), HasSubstr(entry.path().filename()));
      fs::rename(directory / "away", entry);
    }
    EXPECT_EQ(verdict(), "accepted");
  });
}

TEST_F(Saving, RegionsMustCoverEachTensorOnce) {
  Saver saver(world, directory, 2);
  for (const auto& [row, complaint] : {std::pair(-1, "cover 30 of its 35"), {1, "overlap"}, {7, "outside matrix"}}) {
    std::vector<Region> regions = test::sample_regions(sample_manifest(1), world);
    if (world.is_root()) (row < 0 ? regions[0].box.rows : regions[0].box.row) = std::max(row, 0);
    saver.begin(sample_manifest(1), regions);
    EXPECT_THAT(saver.finish()->error, HasSubstr(complaint));
    EXPECT_THAT(listing(), ElementsAre());
  }
}

TEST_F(Saving, AFullDiskAtAnyStageOnAnyRankKeepsTheOldCheckpoint) {
  save(1);
  const auto descriptors = test::open_descriptors();
  for (const int rank : {0, world.size() - 1}) {
    for (int call = 1;; ++call) {
      arm_fault(str("full path=.checkpoint-2 rank=", rank, " at=", call).c_str());
      const std::string error = save(2, 1);
      double struck = fault_has_struck() ? 1 : 0;
      arm_fault("");
      world.max("asking", {&struck, 1});
      if (struck == 0) {
        EXPECT_GT(call, 8);
        break;
      }
      EXPECT_THAT(error, AllOf(HasSubstr(str("rank ", rank, " on ")), HasSubstr("No space")));
      EXPECT_THAT(listing(), ElementsAre("checkpoint-1"));
    }
    on_root([&] { fs::remove_all(at(2)); });
    save(1);
  }
  EXPECT_EQ(test::open_descriptors(), descriptors);
}

TEST_F(Saving, ManySavesLeakNoDescriptor) {
  Saver saver(world, directory, 2);
  const auto descriptors = test::open_descriptors();
  for (int step = 1; step <= 200; ++step) EXPECT_EQ(test::save_sample(saver, sample_manifest(step), world).error, "");
  EXPECT_EQ(test::open_descriptors(), descriptors);
  EXPECT_THAT(listing(), ElementsAre("checkpoint-199", "checkpoint-200"));
}

TEST_F(Saving, PruningGoesByStepAndSparesHigherAndForeignOnes) {
  for (const int step : {20000, 9800, 9900}) save(step);
  on_root([&] {
    fs::last_write_time(at(9800), fs::file_time_type::clock::now() + std::chrono::hours(1));
    fs::create_directory(at(5));
  });
  save(10000);
  EXPECT_THAT(listing(), ElementsAre("checkpoint-10000", "checkpoint-20000", "checkpoint-5", "checkpoint-9900"));
}

TEST_F(Saving, OnlyWhatWasWrittenIsPrunedOrReplaced) {
  save(2, 1);
  on_root([&] {
    for (const char* name : {"evals", "model"}) fs::create_directory(at(2) / name);
    for (const char* name : {"evals/scores.json", "model/notes.txt"}) io::write_file(at(2) / name, name);
    for (const int step : {1, 3}) {
      fs::create_directory(at(step));
      io::write_file(at(step) / "manifest.json", "theirs");
    }
  });
  EXPECT_EQ(save(3, 1), "");
  EXPECT_THAT(listing(), ElementsAre("checkpoint-1", "checkpoint-3", "kept"));
  EXPECT_THAT(names_in(directory / "kept/checkpoint-2"), ElementsAre("evals", "model"));
  for (const char* name : {"evals/scores.json", "model/notes.txt"}) {
    EXPECT_EQ(io::read_file(directory / "kept/checkpoint-2" / name), name);
  }
  EXPECT_EQ(io::read_file(directory / "kept/checkpoint-3/manifest.json"), "theirs");
}

TEST_F(Saving, CheckpointsThatTheUserDeletedDoNotCount) {
  Saver saver(world, directory, 3);
  for (const int step : {1, 2, 3}) test::save_sample(saver, sample_manifest(step), world);
  on_root([&] { fs::remove_all(at(2)); });
  test::save_sample(saver, sample_manifest(4), world);
  EXPECT_THAT(listing(), ElementsAre("checkpoint-1", "checkpoint-3", "checkpoint-4"));
  test::save_sample(saver, sample_manifest(5), world);
  EXPECT_THAT(listing(), ElementsAre("checkpoint-3", "checkpoint-4", "checkpoint-5"));
}

TEST_F(Saving, TryingTheRoomNamesTheRankAndLeavesNothing) {
  EXPECT_EQ(try_room(directory, 1000, world), std::nullopt);
  EXPECT_NE(try_room(directory / "unmounted", 1000, world), std::nullopt);
  arm_fault("quota call=fallocate path=.room rank=2");
  EXPECT_THAT(try_room(directory, 1000, world), testing::Optional(AllOf(HasSubstr("rank 2 on"), HasSubstr("quota"))));
  arm_fault("");
  EXPECT_THAT(listing(), ElementsAre());
}

TEST_F(Saving, UnsavedWeightsComeFromAnyLayout) {
  const Manifest manifest = sample_manifest(1);
  const auto read_all = [&](const Checkpoint& unsaved) {
    for (const TensorInfo& tensor : manifest.tensors) {
      for (const Box& box : {tensor.whole(), intersect(tensor.whole(), {1, 4, 1, 3})}) {
        std::vector<float> values(box.size());
        unsaved.read(tensor.name, Slot::weight, box, values.data());
        EXPECT_EQ(values, test::sample_values(1, Slot::weight, box));
      }
    }
  };
  for (int holders = 1; holders <= world.size(); ++holders) {
    const cluster::Communicator ranks = world.split(world.rank() < holders ? 1 : 0, world.rank());
    with_unsaved_weights(manifest, test::sample_regions(manifest, ranks), ranks, read_all);
  }
  std::vector<Region> regions = test::sample_regions(manifest, world);
  if (world.rank() == 1) regions[0].values = []() -> std::shared_ptr<const float> { throw std::bad_alloc(); };
  EXPECT_THROW(with_unsaved_weights(manifest, regions, world, read_all), cluster::Agreed);
}

TEST_F(Saving, TheBestStaysUntilABetterOneIsSaved) {
  Saver saver(world, directory, 1);
  const auto save_with_best = [&](int64_t step, int64_t best) {
    Manifest manifest = sample_manifest(step);
    manifest.progress.best.step = best;
    test::save_sample(saver, manifest, world);
  };
  save_with_best(1, 1);
  for (const int step : {3, 4}) save_with_best(step, 2);
  EXPECT_THAT(listing(), ElementsAre("checkpoint-1", "checkpoint-4"));
  save_with_best(5, 5);
  EXPECT_THAT(listing(), ElementsAre("checkpoint-5"));
}

TEST_F(Saving, TheLastResumableOneStays) {
  for (const int step : {1, 2}) save(step);
  on_root([&] { fs::resize_file(at(2) / "rank-00001.h5", 10); });
  for (const int step : {3, 4}) save(step, 1, false);
  EXPECT_THAT(listing(), ElementsAre("checkpoint-1", "checkpoint-4"));
  EXPECT_THAT(test::refusal([&] { test::holds_sample_values(Checkpoint(at(4))); }), HasSubstr("weights only"));
  save(4, 1);         // completes it
  save(4, 1, false);  // takes nothing away
  EXPECT_THAT(listing(), ElementsAre("checkpoint-4"));
  EXPECT_TRUE(test::holds_sample_values(Checkpoint(at(4))));
}

TEST_F(Saving, ASlowWriterDoesNotTripTheWatchdog) {
  const cluster::Watchdog watchdog(test::mpi_cluster(), 2, directory);
  std::vector<Region> regions = test::sample_regions(sample_manifest(1), world);
  regions[0].values = [values = regions[0].values, this] {
    if (world.rank() == 1) std::this_thread::sleep_for(std::chrono::seconds(4));
    return values();
  };
  Saver saver(world, directory, 1);
  saver.begin(sample_manifest(1), regions);
  EXPECT_FALSE(saver.poll());
  EXPECT_EQ(saver.finish()->error, "");
}

TEST_F(Saving, AFailedExportLeavesTheEarlierOne) {
  for (const int step : {1, 2}) save(step);
  const auto first_weight = [&] {
    float value = 0;
    io::ModelWeights(directory / "final").read("vector", {0, 1, 0, 1}, &value);
    return value;
  };
  export_model(Checkpoint(at(1)), directory / "final", 100, world);
  EXPECT_THAT(names_in(directory / "final", "model-"), testing::SizeIs(2));
  arm_fault("full path=.final rank=1 call=pwrite");
  EXPECT_THROW(export_model(Checkpoint(at(2)), directory / "final", 100, world), cluster::Agreed);
  arm_fault("");
  EXPECT_EQ(first_weight(), 1000);
  export_model(Checkpoint(at(2)), directory / "final/", 1000, world);
  EXPECT_EQ(first_weight(), 2000);
  EXPECT_THAT(names_in(directory / "final", "model"), ElementsAre("model.safetensors"));
  EXPECT_THAT(listing(), ElementsAre("checkpoint-1", "checkpoint-2", "final", testing::StartsWith("superseded")));
}

}  // namespace
}  // namespace longhaul::checkpoint
