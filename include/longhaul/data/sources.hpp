#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace longhaul::data {

// One entry of `dataset` or `val_dataset`: a file, a directory, a glob, or a dataset with splits.
struct DataSource {
  std::string name;                          // as given, less any #N
  std::vector<std::filesystem::path> files;  // at least one, in the order of their paths' bytes
  std::optional<int64_t> count;              // N, which is positive
  std::vector<std::string> passed_over;      // for the log: a line for each reason why files were left out
  std::string origin;                        // for the log: which split was taken, if it has splits
  bool lacks_validation = false;             // it is for validation, but has no such split, and gives its only one
};

// Only the name and the count.
DataSource parse_source(const std::string& entry);

// What a directory or a glob never picks up.
struct Exclusions {
  std::vector<std::filesystem::path> validation_files;
  std::map<std::string, std::filesystem::path> directories;  // by their keys
};

// Refuses, naming `key`, an entry that finds no file.
std::vector<DataSource> list_sources(const std::vector<std::string>& entries, std::string_view key = "dataset",
                                     const Exclusions& exclusions = {});

std::vector<std::filesystem::path> files_of(const std::vector<DataSource>& sources);

int64_t bytes_of(const std::vector<std::filesystem::path>& files);

// Also the origins.
void log_passed_over(const std::vector<DataSource>& sources);

}  // namespace longhaul::data
