#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace longhaul::data {

// One entry of `dataset` or `val_dataset`: a file, a directory or a glob.
struct DataSource {
  std::string name;                          // as given, less any #N
  std::vector<std::filesystem::path> files;  // at least one, in the order of their paths' bytes
  std::optional<int64_t> count;              // N, which is positive
};

// Refuses, naming `key`, an entry that finds no file.
std::vector<DataSource> list_sources(const std::vector<std::string>& entries, std::string_view key = "dataset");

}  // namespace longhaul::data
