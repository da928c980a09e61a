#pragma once

#include <cstdint>
#include <exception>
#include <filesystem>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "longhaul/data/record_encoder.hpp"
#include "longhaul/data/record_reader.hpp"
#include "longhaul/data/samples.hpp"

namespace longhaul::data {

// A record as tokens, or why not. The failure travels with it, so that the first in file order is the one reported.
struct Attempt {
  EncodedRecord encoded;
  std::exception_ptr failure;
  bool fatal = false;  // keep() will throw, so later records do not matter
};

// From a file's records to the samples that are kept, in three steps: open, encode, keep.
class SampleMaker {
 public:
  SampleMaker(const RunConfig& config, const ModelFacts& model, Split split = Split::training,
              pictures::FileList* list = nullptr);  // see RecordEncoder

  // open_records with the key `columns`.
  std::unique_ptr<RecordReader> open(
      const std::filesystem::path& file, ReadPosition from = {}, const OnRead& on_read = [](int64_t) {}) const;

  // The costly step. Any number of threads may take it at once, also beside keep(). It does not throw.
  Attempt encode(const RawRecord& raw) const;

  // Truncates or drops, and counts in the tally; `place` is the file and line. Throws what must not pass, and under
  // `strict` what would be dropped or cut. For one thread, in file order.
  std::vector<Sample> keep(Attempt&& attempt, const std::string& place);

  Tally& tally() { return tally_; }
  void warn_of_unmatched_columns(Tally& tally) const;  // once all records have been read
  SampleReport report() const;                         // of what has been kept so far

 private:
  std::vector<Sample> fit(std::vector<Sample> samples, RecordKind kind, const std::string& place);
  std::vector<Sample> truncate(std::vector<Sample> samples, int64_t longest, const std::string& place);
  void note(Tally::Fate fate, const std::string& reason, const std::string& place, const std::string& detail);

  RunConfig config_;
  int64_t max_length_;
  Split split_;
  Columns columns_;
  RecordEncoder encoder_;
  Tally tally_;
  std::set<RecordKind> kinds_;
  std::set<int32_t> stops_;
};

}  // namespace longhaul::data
