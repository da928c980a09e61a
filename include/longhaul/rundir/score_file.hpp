#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace longhaul::rundir {

// What a reference model made of a dataset.
struct StoredScores {
  std::string model, compute_dtype;
  std::string data;            // its fingerprint
  std::vector<double> values;  // one a document, row after row; NaN where there is none yet
};

// Nothing for a file that is missing or, with a warning, damaged. Refuses a newer format by name.
std::optional<StoredScores> read_scores(const std::filesystem::path& file);

// A crash leaves the old file or the new.
void write_scores(const std::filesystem::path& file, const StoredScores& scores);

}  // namespace longhaul::rundir
