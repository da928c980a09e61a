#include <gmock/gmock.h>

#include "longhaul/cluster/agree.hpp"
#include "longhaul/cluster/shared_buffer.hpp"
#include "longhaul/data/dataset.hpp"

#include "data/job.hpp"
#include "support/mpi.hpp"

namespace longhaul {
namespace {

using cluster::SharedBuffer;
using test::world;
using testing::HasSubstr;

// "exit code: message" of the Agreed that this rank throws.
template <class Action>
std::string agreed_ending(const Action& action) {
  try {
    action();
  } catch (const cluster::Agreed& agreed) {
    return str(static_cast<int>(agreed.code()), ": ", agreed.what());
  }
  return "none";
}

std::byte pattern(size_t at) { return static_cast<std::byte>(random_bits(1, at / 64)); }

TEST(SharedBuffer, EveryRankSeesTheBytesHoweverRanksFormNodes) {
  const int rank = world().rank();
  for (const int node_number : {0, rank, rank % 2, std::min(rank, 1)}) {
    const cluster::Communicator node = world().split(node_number, rank);
    for (const int64_t size : {0, 1, 300001}) {
      const SharedBuffer buffer(world(), node, "test", size, [&](std::span<std::byte> bytes) {
        EXPECT_EQ(rank, 0);
        for (size_t at = 0; at < bytes.size(); ++at) bytes[at] = pattern(at);
      });
      int64_t right = 0;
      for (size_t at = 0; at < buffer.bytes().size(); ++at) right += buffer.bytes()[at] == pattern(at) ? 1 : 0;
      EXPECT_EQ(right, size);
    }
  }
}

TEST(SharedBuffer, ANodeHoldsOneCopy) {
  std::span<std::byte> written;
  const SharedBuffer buffer(world(), world(), "test", 1, [&](std::span<std::byte> bytes) { written = bytes; });
  if (world().is_root()) written[0] = std::byte{42};  // after the broadcast
  world().barrier("test");
  EXPECT_EQ(buffer.bytes()[0], std::byte{42});
}

TEST(SharedBuffer, KnowsWhatFits) {
  EXPECT_TRUE(SharedBuffer::fits(world(), world(), 1000));
  EXPECT_FALSE(SharedBuffer::fits(world(), world(), int64_t{1} << 50U));
}

TEST(SharedBuffer, AFailedFillEndsAllRanksAlike) {
  const auto fill = [](std::span<std::byte>) { fail("no bytes"); };
  EXPECT_THAT(agreed_ending([&] { const SharedBuffer buffer(world(), world(), "test", 8, fill); }),
              HasSubstr("no bytes"));
}

// Each rank has a Job of its own, so only rank 0's files can be the source of what all see.
TEST(Dataset, AllRanksReadTheSameRowsFromMemoryOrFile) {
  test::Job job(test::random_records(50, 100));
  job.config.packing = job.config.dataset_shuffle = false;
  const std::vector<data::Sample> samples = job.samples();
  if (!world().is_root()) job.config.dataset = {"absent.jsonl"};

  for (const int64_t limit : {int64_t{0}, data::kMaxBroadcastBytes}) {
    const auto dataset = data::load_dataset(job.config, job.model, test::mpi_cluster(), limit);
    if (limit > 0) std::filesystem::remove_all(job.config.cache_dir);
    EXPECT_EQ(dataset->rows(), 50);
    for (int64_t at = 0; at < dataset->rows(); ++at) {
      const data::Sample& sample = samples[at];
      const int64_t length = sample.size();
      EXPECT_EQ(dataset->read(at), (Row{sample.tokens, sample.labels, sample.weights, {static_cast<int32_t>(length)}}));
      const RowSize size = dataset->size_of(at);
      EXPECT_EQ(std::tie(size.tokens, size.targets, size.squared_lengths),
                std::tuple(length, length - 1, length * length));
    }
    EXPECT_THROW(dataset->read(50), std::runtime_error);
    EXPECT_THAT(world().all_gather("test", dataset->fingerprint()), testing::Each(dataset->fingerprint()));
  }
}

TEST(Dataset, PairsAreTheSameFromMemoryOrFile) {
  test::Job job(R"({"chosen_input_ids": [1, 2, 3, 4], "rejected_input_ids": [1, 2, 3, 5, 6]}
                   {"chosen_input_ids": [7, 8], "rejected_input_ids": [7, 9]})");
  job.config.rlhf_type = "dpo";
  job.config.packing = job.config.dataset_shuffle = false;
  for (const int64_t limit : {int64_t{0}, data::kMaxBroadcastBytes}) {
    const auto dataset = data::load_dataset(job.config, job.model, test::mpi_cluster(), limit);
    EXPECT_THAT(dataset->read(0).pairs, testing::ElementsAre(Pair{.shared = 2}));
    EXPECT_THAT(dataset->read(1).pairs, testing::ElementsAre(Pair{.shared = 0}));
    for (const int64_t row : {0, 1}) EXPECT_EQ(dataset->size_of(row), size_of(dataset->read(row)));
  }
}

TEST(Dataset, PackedChatsBringTheirTemplateAndStopToken) {
  test::Job job(str(test::kChat, test::kChat, test::kChat));
  const data::Sample sample = job.samples().at(0);
  const auto in_memory = data::load_dataset(job.config, job.model, test::mpi_cluster());
  const auto in_file = data::load_dataset(job.config, job.model, test::mpi_cluster(), 0);
  EXPECT_EQ(in_memory->rows(), 1);
  EXPECT_EQ(in_memory->read(0), in_file->read(0));
  EXPECT_THAT(in_memory->read(0).document_lengths, testing::ElementsAre(sample.size(), sample.size(), sample.size()));
  EXPECT_EQ(in_memory->size_of(0).squared_lengths, 3 * sample.size() * sample.size());
  EXPECT_EQ(in_memory->size_of(0).targets, 3 * sample.targets());
  EXPECT_EQ(in_memory->chat_template(), job.report.chat_template);
  EXPECT_THAT(in_memory->stop_tokens(), testing::ElementsAre(2));
}

TEST(Dataset, ValidationIsLoadedOnlyWhereItIsAskedFor) {
  test::Job job(test::random_records(50, 100));
  job.config.packing = false;
  const auto validation = [&] { return data::load_validation(job.config, job.model, test::mpi_cluster()); };
  EXPECT_EQ(validation(), nullptr);
  job.config.split_dataset_ratio = 0.1;
  EXPECT_EQ(validation()->rows(), 5);
  EXPECT_EQ(data::load_dataset(job.config, job.model, test::mpi_cluster())->rows(), 45);
  job.config.streaming = true;
  EXPECT_THAT(agreed_ending(validation), HasSubstr("2: split_dataset_ratio does not go with streaming"));
  job.config.val_dataset.swap(job.config.dataset);
  EXPECT_THAT(agreed_ending(validation), HasSubstr("2: val_dataset and split_dataset_ratio both"));
  job.config.split_dataset_ratio = 0;
  EXPECT_EQ(validation()->rows(), 50);
}

TEST(Dataset, BadInputEndsAllRanksAlike) {
  const test::Job job("{\"input_ids\": [1, 999]}");
  EXPECT_THAT(agreed_ending([&] { data::load_dataset(job.config, job.model, test::mpi_cluster()); }),
              testing::AllOf(testing::StartsWith("2: "), HasSubstr("data.jsonl:1: token id 999")));
}

}  // namespace
}  // namespace longhaul
