#include "checkpoint/folders.hpp"

#include <algorithm>
#include <charconv>
#include <ctime>
#include <functional>
#include <iomanip>
#include <set>

#include "longhaul/base/log.hpp"
#include "longhaul/io/files.hpp"

#include "checkpoint/manifest.hpp"

namespace longhaul::checkpoint {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view checkpoint_prefix = "checkpoint-", replaced_suffix = ".replaced";

// Where a directory waits while its successor takes the name. Exchanging the two would need no such place, but most
// cluster file systems can't.
fs::path waiting_place(const fs::path& folder) {
  return folder.parent_path() / str('.', folder.filename().string(), replaced_suffix);
}

// `folder`, or the first of folder-2, folder-3 and so on that is not there yet.
fs::path create_unused(const fs::path& folder) {
  fs::path unused = folder;
  for (int number = 2; !fs::create_directory(unused); ++number) unused = str(folder.string(), '-', number);
  return unused;
}

// Relative paths. Where no manifest says what longhaul wrote, that is everything.
std::vector<fs::path> foreign_entries(const fs::path& checkpoint) {
  std::set<fs::path> own;
  if (const std::optional<std::vector<std::string>> names = files_written_to(checkpoint)) {
    own.insert(model_folder);
    for (const std::string& name : *names) {
      for (fs::path path = name; !path.empty(); path = path.parent_path()) own.insert(path);
    }
  }
  std::vector<fs::path> foreign;
  for (fs::recursive_directory_iterator entry(checkpoint), end; entry != end; ++entry) {
    const fs::path name = entry->path().lexically_relative(checkpoint);
    const bool is_deleted = name.filename().string().starts_with(".nfs");  // but still open on some NFS client
    if (own.contains(name) || is_deleted) continue;
    foreign.push_back(name);
    entry.disable_recursion_pending();
  }
  return foreign;
}

void keep_foreign_entries(const fs::path& checkpoint, const fs::path& name) {
  const std::vector<fs::path> foreign = foreign_entries(checkpoint);
  if (foreign.empty()) return;
  fs::create_directory(checkpoint.parent_path() / kept_name);
  const fs::path kept = create_unused(checkpoint.parent_path() / kept_name / name);
  for (const fs::path& entry : foreign) {
    if (entry.has_parent_path()) fs::create_directories(kept / entry.parent_path());
    fs::rename(checkpoint / entry, kept / entry);
  }
  io::sync(kept);
  io::sync(kept.parent_path());
  log::info("note: ", name.string(), " held files that are no part of it; they are now in ", kept.string());
}

void settle_replacement(const fs::path& folder) {
  const fs::path old = waiting_place(folder);
  if (!fs::exists(old)) return;
  if (fs::exists(folder)) {
    discard(old, folder.filename());
  } else {
    io::publish(old, folder);
  }
}

// `longhaul export` may be writing a directory of the user's naming beside the run's own.
bool is_left_by_a_launch(const fs::path& temporary) {
  fs::path name = temporary.stem().string().substr(1);
  if (name.extension() == replaced_suffix) name = name.stem().string().substr(1);
  return !fs::is_directory(temporary) || name == final_name || name == merged_name || name == room_name ||
         checkpoint_step(name) || folder_version(name);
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
  const std::string_view digits = std::string_view(name).substr(checkpoint_prefix.size());
  return digits == "0" || digits >= "1" ? parse_count(digits) : std::nullopt;  // no sign and no leading zero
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
  std::vector<fs::path> checkpoints;
  for (const int64_t step : list_checkpoint_steps(directory)) checkpoints.push_back(directory / checkpoint_name(step));
  return checkpoints;
}

std::vector<int64_t> list_checkpoint_steps(const fs::path& directory) {
  std::vector<int64_t> steps;
  for (const fs::path& entry : entries_of(directory)) {
    if (const std::optional<int64_t> step = checkpoint_step(entry)) steps.push_back(*step);
  }
  std::ranges::sort(steps, std::greater());
  return steps;
}

std::optional<std::vector<std::string>> files_written_to(const fs::path& checkpoint) {
  try {
    const Contents contents = parse_manifest(checkpoint, read_manifest(checkpoint));
    std::vector<std::string> names{std::string(manifest_name), std::string(seal_name)};
    for (const StoredFile& file : contents.files) names.push_back(file.name);
    return names;
  } catch (const InputError&) {
    return std::nullopt;
  }
}

std::string time_stamp() {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  return str(std::put_time(&local, "%Y%m%d-%H%M%S"));
}

fs::path create_superseded_folder(const fs::path& directory) {
  return create_unused(directory / ("superseded-" + time_stamp()));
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

void discard(const fs::path& checkpoint, const fs::path& name) {
  if (!fs::is_directory(fs::symlink_status(checkpoint))) {  // a link or a file that the user gave a checkpoint's name
    return io::publish(checkpoint, create_superseded_folder(checkpoint.parent_path()) / name);
  }
  keep_foreign_entries(checkpoint, name);
  const fs::path doomed = io::temporary_beside(checkpoint);
  fs::rename(checkpoint, doomed);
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

}  // namespace longhaul::checkpoint
