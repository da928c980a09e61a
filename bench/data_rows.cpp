// The parts of bench/data.py that no command of longhaul shows.
//   data_rows pack SAMPLES               times the packing alone
//   data_rows share FILE ROWS CACHE_DIR  under a launcher: shares ROWS rows made of FILE's records, and checks them
//   data_rows stream FILE MODEL          streams one pass of FILE, and resumes just before its end

#include <sys/resource.h>

#include <array>
#include <cmath>
#include <iostream>
#include <numeric>

#include "longhaul/base/error.hpp"
#include "longhaul/base/log.hpp"
#include "longhaul/base/random.hpp"
#include "longhaul/base/stopwatch.hpp"
#include "longhaul/cluster/shared_buffer.hpp"
#include "longhaul/data/cache.hpp"
#include "longhaul/data/stream.hpp"

namespace longhaul {
namespace {

// As bench/data.py writes the records.
constexpr int64_t kRecords = 251, kRowTokens = 4096, kVocabulary = 49152;
int32_t token_at(int64_t row, int64_t at) {
  return static_cast<int32_t>((row % kRecords * 193 + at * 7) % kVocabulary);
}

void pack(int64_t samples) {
  std::vector<int64_t> lengths(samples);
  for (int64_t at = 0; at < samples; ++at) {
    lengths[at] = std::clamp<int64_t>(std::llround(400 * std::exp(0.8 * random_normal(0, at))), 2, kRowTokens);
  }
  const Stopwatch watch;
  const Packing packing = pack_best_fit(lengths, kRowTokens);
  const double seconds = watch.seconds(), tokens = std::accumulate(lengths.begin(), lengths.end(), 0.0);
  std::cout << "pack     " << with_commas(samples) << " samples in " << fixed(seconds, 2) << " s, "
            << fixed(100 * tokens / static_cast<double>(packing.rows() * kRowTokens), 2) << "% full\n";
}

void report(const cluster::Communicator& world, std::string_view way, int64_t wrong_here, const Stopwatch& watch) {
  std::array wrong{static_cast<double>(wrong_here)};
  world.sum("counting faults", wrong);
  if (wrong[0] > 0) fail(way, ": ", wrong[0], " rows are wrong");
  if (world.is_root())
    std::cout << "large    " << way << ": right on every rank, " << fixed(watch.seconds(), 1) << " s\n";
}

bool holds_row(const int32_t* tokens, const int32_t* labels, int64_t row) {
  for (int64_t at = 0; at < kRowTokens; ++at) {
    if (tokens[at] != token_at(row, at) || labels[at] != (at == 0 ? kNoLabel : tokens[at])) return false;
  }
  return true;
}

int64_t wrong_rows(const data::Dataset& dataset, int64_t rows) {
  int64_t wrong = std::abs(dataset.rows() - rows);
  for (int64_t at = 0; at < dataset.rows(); ++at) {
    const Row row = dataset.read(at);
    wrong += std::ssize(row.tokens) == kRowTokens && holds_row(row.tokens.data(), row.labels.data(), at) ? 0 : 1;
  }
  return wrong;
}

// Ranks of one machine share a window, so only ranks that pose as nodes send the bytes through MPI.
int64_t wrong_rows_between_nodes(const cluster::Communicator& world, const RunConfig& config,
                                 const data::ModelFacts& model, int64_t rows) {
  const int64_t tokens = rows * kRowTokens;
  const cluster::SharedBuffer::Fill fill = [&](std::span<std::byte> bytes) {
    auto* values = reinterpret_cast<int32_t*>(bytes.data());
    data::prepare_rows(config, model, 1).read_arrays(values, values + tokens, values + 2 * tokens, nullptr);
  };
  const cluster::SharedBuffer buffer(world, world.split(world.rank(), 0), "sharing", 4 * (2 * tokens + rows), fill);
  const auto* values = reinterpret_cast<const int32_t*>(buffer.bytes().data());
  int64_t wrong = 0;
  for (int64_t row = 0; row < rows; ++row) {
    wrong += holds_row(values + row * kRowTokens, values + tokens + row * kRowTokens, row) ? 0 : 1;
  }
  return wrong;
}

void share(const std::string& file, int64_t rows, const std::string& cache_dir) {
  const cluster::Cluster cluster;
  const cluster::Communicator& world = cluster.world();
  RunConfig config = default_config();
  config.dataset = {str(file, '#', rows)};
  config.cache_dir = cache_dir;
  config.packing = config.dataset_shuffle = false;
  const data::ModelFacts model{cache_dir, kVocabulary, kRowTokens};
  const int64_t bytes = 8 * rows * kRowTokens;
  if (!cluster::SharedBuffer::fits(world, cluster.node(), bytes))
    fail("this machine has too little memory to share the rows");
  if (world.is_root()) std::cout << "large    " << format_bytes(static_cast<double>(bytes)) << " of rows\n";

  const auto timed = [&](std::string_view way, const auto& count_wrong) {
    const Stopwatch watch;
    report(world, way, count_wrong(), watch);
  };
  timed("prepared and shared within a node",
        [&] { return wrong_rows(*data::load_dataset(config, model, cluster), rows); });
  timed("broadcast between nodes", [&] { return wrong_rows_between_nodes(world, config, model, rows); });
  timed("read from the file", [&] { return wrong_rows(*data::load_dataset(config, model, cluster, 0), rows); });
}

void stream(const std::string& file, const std::string& model) {
  const cluster::Cluster cluster;
  RunConfig config = default_config();
  config.dataset = {file};
  config.streaming = true;
  config.packing_strategy = "concat";
  // Returns the position before the pass's last batch.
  const auto read_to_end = [&](std::string position) {
    data::Stream rows(config, {model, INT32_MAX, kRowTokens}, cluster.world());
    rows.start({0, position}, config.global_batch_size, cluster::usable_cores());
    for (auto batch = rows.next(log::line); !batch.ends_pass; batch = rows.next(log::line)) position = batch.position;
    return position;
  };
  Stopwatch watch;
  const std::string near_end = read_to_end("");
  const double pass_seconds = watch.lap(), megabytes = static_cast<double>(std::filesystem::file_size(file)) / 1e6;
  read_to_end(near_end);
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  std::cout << "stream   " << fixed(megabytes, 0) << " MB of text: " << fixed(megabytes / pass_seconds, 1) << " MB/s, "
            << format_bytes(1024.0 * static_cast<double>(usage.ru_maxrss)) << " resident, resumed at its end in "
            << fixed(watch.seconds(), 2) << " s\n";
}

}  // namespace
}  // namespace longhaul

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.size() == 2 && words[0] == "pack") {
    longhaul::pack(std::stoll(words[1]));
  } else if (words.size() == 4 && words[0] == "share") {
    longhaul::share(words[1], std::stoll(words[2]), words[3]);
  } else if (words.size() == 3 && words[0] == "stream") {
    longhaul::stream(words[1], words[2]);
  } else {
    longhaul::fail("usage: data_rows pack SAMPLES | share FILE ROWS CACHE_DIR | stream FILE MODEL");
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
