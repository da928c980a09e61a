#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// The folders of checkpoints and models, and how they come and go without a moment at which a crash leaves half of one.
namespace longhaul::checkpoint {

constexpr std::string_view merged_name = "final-merged";  // see the key merge_lora
constexpr std::string_view log_name = "logging.jsonl", final_name = "final", kept_name = "kept", room_name = "room";

// Empty if there is no such directory.
std::vector<std::filesystem::path> entries_of(const std::filesystem::path& directory);

// The whole number that is all of `digits`.
std::optional<int64_t> parse_count(std::string_view digits);

std::string checkpoint_name(int64_t step);
std::optional<int64_t> checkpoint_step(const std::filesystem::path& checkpoint);  // by its name
std::optional<int64_t> folder_version(const std::filesystem::path& folder);       // the N of vN-YYYYMMDD-HHMMSS

// Highest step first.
std::vector<std::filesystem::path> list_checkpoints(const std::filesystem::path& directory);
std::vector<int64_t> list_checkpoint_steps(const std::filesystem::path& directory);

// Relative paths; nothing without a sound manifest.
std::optional<std::vector<std::string>> files_written_to(const std::filesystem::path& checkpoint);

std::string time_stamp();  // YYYYMMDD-HHMMSS

// A new place in `directory` for what is in a run's way, but must not be lost.
std::filesystem::path create_superseded_folder(const std::filesystem::path& directory);

// What the manifest and the sizes of the files tell, without reading any values.
enum class Condition { damaged, unreadable, weights_only, resumable };
Condition condition_of(const std::filesystem::path& checkpoint);

// Publishes the checkpoint `temporary` as `to`, and discards any that had that name.
void replace_directory(const std::filesystem::path& temporary, const std::filesystem::path& to);

// Brings back what a process that died inside replace_directory() had moved away.
void repair_replacements(const std::filesystem::path& directory);

// Moves what longhaul did not write to kept/`name`, takes the checkpoint's name away, and then deletes it.
void discard(const std::filesystem::path& checkpoint, const std::filesystem::path& name);

// For what nothing refers to any more: a failure only leaves work for remove_temporaries().
void remove_quietly(const std::filesystem::path& temporary);
void remove_temporaries(const std::filesystem::path& directory);

}  // namespace longhaul::checkpoint
