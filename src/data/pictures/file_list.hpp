#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <mutex>
#include <span>
#include <string>

// The cache must notice pictures that change, move, go or come, though the data files stay as they are. So packed rows
// keep a list of the files that were looked for, with a digest of what was found.
namespace longhaul::data::pictures {

// Any number of threads may share one.
class FileList {
 public:
  // `found` is empty where the path led to nothing that can be read.
  void add(const std::string& given, const std::filesystem::path& data_file, const std::filesystem::path& found = {},
           uint64_t stamp = 0);

  // Empty if no file was looked for. It knows the data files only by their places in `data_files`, so they may move.
  std::string to_text(std::span<const std::filesystem::path> data_files) const;

 private:
  mutable std::mutex mutex_;
  std::map<std::filesystem::path, std::map<std::string, uint64_t>> states_;  // by data file and given path
};

// The digest that such a text was made with, and the one that it would have now.
struct ListDigests {
  std::string listed, present;
};
ListDigests look_again(const std::string& text, std::span<const std::filesystem::path> data_files, int threads);

}  // namespace longhaul::data::pictures
