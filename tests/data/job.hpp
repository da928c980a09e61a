#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "longhaul/base/random.hpp"
#include "longhaul/base/text.hpp"
#include "longhaul/data/samples.hpp"

#include "support/scratch.hpp"

namespace longhaul::test {

// A dataset, a copy of the tiny model and a cache, in a scratch directory.
struct Job {
  explicit Job(const std::string& records) {
    std::filesystem::copy(LONGHAUL_INPUTS "/tiny-model", model.directory);
    config.dataset = {scratch.write("data.jsonl", records)};
    config.cache_dir = scratch.path() / "cache";
    config.given.insert("global_batch_size");  // so that rows are full, however few
    config.max_dropped_share = 1;
  }

  std::vector<data::Sample> samples(int threads = 1, data::Split split = data::Split::training) {
    std::vector<data::Sample> all;
    const data::SampleSink gather = [&](data::Sample&& sample, const std::string&) {
      all.push_back(std::move(sample));
      return true;
    };
    report = data::for_each_sample(config, model, threads, gather, split);
    return all;
  }

  Scratch scratch;
  data::ModelFacts model{scratch.path() / "model", 384, 128};
  RunConfig config = default_config();
  data::SampleReport report;
};

// Pre-tokenized records of 2 to `longest` tokens. Every fourth has weights.
inline std::string random_records(int64_t count, int64_t longest) {
  std::string records;
  for (int64_t record = 0; record < count; ++record) {
    std::vector<int64_t> ids(2 + random_bits(0, record) % (longest - 1));
    for (size_t at = 0; at < ids.size(); ++at) ids[at] = static_cast<int64_t>(random_bits(record + 1, at) % 384);
    const std::string list = str('[', join(ids), ']');
    records += str("{\"input_ids\": ", list, record % 4 == 3 ? ", \"loss_scale\": " + list : "", "}\n");
  }
  return records;
}

constexpr const char* kChat =
    R"({"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]})"
    "\n";

}  // namespace longhaul::test
