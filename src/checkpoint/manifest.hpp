#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "longhaul/checkpoint/checkpoint.hpp"

// The stored form of a checkpoint, which docs/checkpoints.md describes.
namespace longhaul::checkpoint {

constexpr int64_t checkpoint_format = 3;  // a manifest of version 2 lacks some keys, and is read too
constexpr std::array<std::string_view, 3> slot_names{"weight", "first_moment", "second_moment"};
constexpr std::string_view manifest_name = "manifest.json", seal_name = "manifest.xxh128";
constexpr std::string_view model_folder = "model";  // of the small model files

struct StoredFile {
  std::string name;  // relative to the checkpoint
  int64_t bytes = 0;
  std::string digest;
};

struct StoredRegion {
  int64_t file = 0;  // an index into Contents::files
  Box box;
};

using TensorRegions = std::array<std::vector<StoredRegion>, slot_names.size()>;

// Everything in manifest.json.
struct Contents {
  Manifest manifest;
  std::vector<StoredFile> files;
  std::vector<TensorRegions> regions;  // one for each of manifest.tensors
};

std::string dataset_name(const std::string& tensor, Slot slot, const Box& box);

// Measures and digests a file as it lies in the checkpoint.
StoredFile describe_file(const std::filesystem::path& checkpoint, const std::string& name);

// Fails, and writes nothing, unless the regions of each slot cover each tensor exactly once.
void write_contents(const std::filesystem::path& checkpoint, const Contents& contents);

// These refuse a newer format, and throw Damaged for any other fault.
std::string read_manifest(const std::filesystem::path& checkpoint);  // its text, which matches its seal
Contents parse_manifest(const std::filesystem::path& checkpoint, const std::string& text);
void check_size(const std::filesystem::path& checkpoint, const StoredFile& file);

// All three, for every file: so it is for one rank to call.
Contents read_contents(const std::filesystem::path& checkpoint);

[[noreturn]] void report_damage(const std::filesystem::path& checkpoint, const std::string& what);

class Unreadable : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// A missing file is damage. Any other error is Unreadable: it may pass, and must not make the run go back.
[[noreturn]] void report_unreadable(const std::filesystem::path& checkpoint, const std::system_error& error);

}  // namespace longhaul::checkpoint
