#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "longhaul/data/dataset.hpp"
#include "longhaul/plan/lengths.hpp"

namespace longhaul::data::stream {

// What a stream reads, and the keys by which it does, as they were at launch.
struct Corpus {
  struct File {
    std::filesystem::path path;
    int64_t size = 0;
    bool is_packed = false;  // compressed or Parquet, so that its records take more room than it does
    bool is_arrow = false;

    void check_unchanged() const;
  };
  struct Source {
    std::string name;
    std::vector<File> files;
    std::optional<int64_t> count;
  };

  // Refuses keys that do not go together and files that cannot be read.
  Corpus(RunConfig run, ModelFacts facts);

  int64_t row_length() const { return packing_length_of(config, model.max_length); }

  RunConfig config;
  ModelFacts model;
  std::vector<Source> sources;

  // Checkpoints keep these two, so how they are made must never change.
  std::string fingerprint;  // see Stream::fingerprint
  std::string recipe;       // of the fingerprint and every key that shapes the rows
};

// What the reading threads and their owner tell each other.
struct Pulse {
  std::atomic<bool> cancelled = false;
  std::atomic<int64_t> records_read = 0;

  void throw_if_cancelled() const;
};

}  // namespace longhaul::data::stream
