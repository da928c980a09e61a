#include "store/folders.hpp"

#include <algorithm>
#include <charconv>
#include <functional>

#include "longhaul/io/files.hpp"

#include "store/manifest.hpp"

namespace longhaul::store {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view checkpoint_prefix = "checkpoint-", replaced_suffix = ".replaced";

// Where a directory waits while its successor takes the name. Exchanging the two would need no such place, but most
// cluster file systems can't.
fs::path waiting_place(const fs::path& folder) {
  return folder.parent_path() / str('.', folder.filename().string(), replaced_suffix);
}

void settle_replacement(const fs::path& folder) {
  const fs::path old = waiting_place(folder);
  if (!fs::exists(old)) return;
  if (fs::exists(folder)) {
    discard(old);
  } else {
    io::publish(old, folder);
  }
}

// `longhaul export` may be writing a directory of the user's naming beside the run's own.
bool is_left_by_a_launch(const fs::path& temporary) {
  fs::path name = temporary.stem().string().substr(1);
  if (name.extension() == replaced_suffix) name = name.stem().string().substr(1);
  return !fs::is_directory(temporary) || name == final_name || checkpoint_step(name) || folder_version(name);
}

}  // namespace

std::vector<fs::path> entries_of(const fs::path& directory) {
  if (!fs::is_directory(directory)) return {};
  return {fs::directory_iterator(directory), fs::directory_iterator()};
}

std::optional<int64_t> parse_count(std::string_view digits) {
  int64_t count = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), count);
  if (error != std::errc() || end != digits.data() + digits.size() || count < 0) return std::nullopt;
  return count;
}

std::string checkpoint_name(int64_t step) { return str(checkpoint_prefix, step); }

std::optional<int64_t> checkpoint_step(const fs::path& checkpoint) {
  const std::string name = checkpoint.filename();
  if (!name.starts_with(checkpoint_prefix)) return std::nullopt;
  const std::optional<int64_t> step = parse_count(name.substr(checkpoint_prefix.size()));
  return step && checkpoint_name(*step) == name ? step : std::nullopt;
}

std::optional<int64_t> folder_version(const fs::path& folder) {
  const std::string name = folder.filename();
  const size_t dash = name.find('-');
  if (!name.starts_with('v') || dash == std::string::npos) return std::nullopt;
  std::string stamp = name.substr(dash + 1);
  std::ranges::replace_if(stamp, [](char letter) { return letter >= '0' && letter <= '9'; }, '0');
  return stamp == "00000000-000000" ? parse_count(name.substr(1, dash - 1)) : std::nullopt;
}

std::vector<fs::path> list_checkpoints(const fs::path& directory) {
  std::vector<fs::path> checkpoints = entries_of(directory);
  std::erase_if(checkpoints, [](const fs::path& entry) { return !checkpoint_step(entry); });
  std::ranges::sort(checkpoints, std::greater(), checkpoint_step);
  return checkpoints;
}

Condition condition_of(const fs::path& checkpoint) {
  try {
    const Manifest manifest = read_contents(checkpoint).manifest;
    if (manifest.progress.step != checkpoint_step(checkpoint)) return Condition::damaged;
    return manifest.has_optimizer ? Condition::resumable : Condition::weights_only;
  } catch (const Damaged&) {
    return Condition::damaged;
  } catch (const Unreadable&) {
    return Condition::unreadable;
  }
}

void replace_directory(const fs::path& temporary, const fs::path& to) {
  settle_replacement(to);
  if (fs::exists(to)) fs::rename(to, waiting_place(to));
  try {
    io::publish(temporary, to);
  } catch (const std::system_error&) {
    if (!fs::exists(to)) settle_replacement(to);
    throw;
  }
  settle_replacement(to);
}

void repair_replacements(const fs::path& directory) {
  for (const fs::path& entry : entries_of(directory)) {
    const std::string name = entry.filename();
    if (name.starts_with('.') && entry.extension() == replaced_suffix) {
      settle_replacement(directory / entry.stem().string().substr(1));
    }
  }
}

void discard(const fs::path& folder) {
  const fs::path doomed = io::temporary_beside(folder);
  fs::rename(folder, doomed);
  remove_quietly(doomed);
}

void remove_quietly(const fs::path& temporary) {
  std::error_code ignored;
  fs::remove_all(temporary, ignored);
}

void remove_temporaries(const fs::path& directory) {
  for (const fs::path& entry : entries_of(directory)) {
    if (io::is_temporary(entry) && is_left_by_a_launch(entry)) remove_quietly(entry);
  }
}

}  // namespace longhaul::store
