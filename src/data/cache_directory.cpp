#include "data/cache_directory.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <ctime>
#include <functional>
#include <map>
#include <random>
#include <set>
#include <system_error>
#include <utility>
#include <vector>

#include "longhaul/base/hash.hpp"
#include "longhaul/base/text.hpp"
#include "longhaul/data/cache.hpp"
#include "longhaul/io/files.hpp"

#include "data/permissions.hpp"

namespace longhaul::data {
namespace {

namespace fs = std::filesystem;

constexpr int kNoteVersion = 1;
constexpr std::string_view kRowsPrefix = "rows-", kClaimPrefix = ".claim-";  // .claim-RUN-rows-DATASET-KEY
constexpr size_t kDigits = 32, kDatasetDigits = 16;
constexpr int64_t kDay = int64_t{24} * 60 * 60, kAbandonedAfter = kDay, kUnusedAfter = 30 * kDay;
constexpr int64_t kDatasetsKept = 8;  // with all their copies; more if they have fewer

struct Entry {
  fs::path path;
  std::string name;
  bool is_own = false;
  std::time_t written = 0;
  std::pair<int64_t, int64_t> used;  // seconds and nanoseconds
};

// Other jobs work here too, so whatever vanishes meanwhile is left out.
std::vector<Entry> entries_in(const fs::path& directory) {
  std::vector<Entry> entries;
  std::error_code error;
  for (fs::directory_iterator at(directory, error); !error && at != fs::directory_iterator(); at.increment(error)) {
    struct stat status{};
    if (::lstat(at->path().c_str(), &status) != 0 || !S_ISREG(status.st_mode)) continue;
    const std::pair<int64_t, int64_t> read(status.st_atim.tv_sec, status.st_atim.tv_nsec),
        written(status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
    entries.push_back({.path = at->path(),
                       .name = at->path().filename(),
                       .is_own = status.st_uid == ::geteuid(),
                       .written = status.st_mtim.tv_sec,
                       .used = std::max(read, written)});
  }
  return entries;
}

void discard(const fs::path& file) {
  std::error_code ignored;
  fs::remove(file, ignored);
}

// Not a file without the dataset in its name: the release that wrote those made no claims, and may be reading it.
bool is_row_file(const std::string& name) {
  static const std::string shape = row_file_name(std::string(kDigits, '#'), std::string(kDigits, '#'));
  return std::ranges::equal(name, shape, [](char letter, char wanted) {
    return wanted == '#' ? std::string_view("0123456789abcdef").find(letter) != std::string_view::npos
                         : letter == wanted;
  });
}

fs::path claimed_path(const fs::path& output_dir) {
  std::error_code error;
  const fs::path real = fs::canonical(output_dir, error);
  return error ? fs::absolute(output_dir) : real;
}

std::string claim_prefix(const fs::path& output_dir) {
  return str(kClaimPrefix, Hasher().field(claimed_path(output_dir).native()).hex(), '-');
}

uint64_t this_launch() {
  static const uint64_t token = [] {
    std::random_device entropy;
    return uint64_t{entropy()} << 32U | entropy();
  }();
  return token;
}

// A claim that cannot be read, or whose run cannot be looked at, stands.
bool has_lapsed(const Entry& claim) {
  const Json output_dir = read_note(claim.path).value("output_dir", Json());
  std::error_code ignored;
  return output_dir.is_string() &&
         fs::status(output_dir.get<std::string>(), ignored).type() == fs::file_type::not_found;
}

// The claimed files' names, less their extension.
std::set<std::string> claimed_among(const std::vector<Entry>& entries) {
  const size_t prefix_size = kClaimPrefix.size() + kDigits + 1;
  std::set<std::string> claimed;
  for (const Entry& entry : entries) {
    if (!entry.name.starts_with(kClaimPrefix) || entry.name.size() <= prefix_size) continue;
    if (entry.is_own && has_lapsed(entry)) {
      discard(entry.path);
    } else {
      claimed.insert(entry.name.substr(prefix_size));
    }
  }
  return claimed;
}

// A younger temporary may be another job's work in progress.
bool is_abandoned(const Entry& entry, std::time_t now) {
  const bool is_ours = entry.name.starts_with(str('.', kRowsPrefix)) ||
                       entry.name.starts_with(str('.', kClaimPrefix)) ||
                       entry.name.starts_with(str('.', kDigestPrefix));
  return is_ours && io::is_temporary(entry.path) && now - entry.written > kAbandonedAfter;
}

}  // namespace

std::optional<fs::path> find_cache_directory(const RunConfig& config) {
  if (!config.cache_dir.empty()) return fs::absolute(config.cache_dir);
  for (const auto& [variable, below] :
       {std::pair{"XDG_CACHE_HOME", "longhaul/data"}, {"HOME", ".cache/longhaul/data"}}) {
    const char* root = std::getenv(variable);
    if (root != nullptr && *root != '\0') return fs::absolute(root) / below;
  }
  return std::nullopt;
}

std::string row_file_name(const std::string& dataset, const std::string& key) {
  return str(kRowsPrefix, dataset.substr(0, kDatasetDigits), '-', key, ".h5");
}

Json read_note(const fs::path& file) {
  try {
    Json note = Json::parse(io::read_file(file), nullptr, false);
    return note.is_object() && note.value("format_version", Json()) == kNoteVersion ? note : Json::object();
  } catch (const std::system_error&) {
    return Json::object();
  }
}

void write_note(const fs::path& file, Json note) {
  note["format_version"] = kNoteVersion;
  const fs::path temporary = io::temporary_beside(file);
  try {
    fs::create_directories(file.parent_path());
    create_copy_of(std::nullopt, temporary);
    io::write_file(temporary, note.dump() + '\n');
    fs::rename(temporary, file);
  } catch (const std::exception&) {
    discard(temporary);
  }
}

void mark_used(const fs::path& file) {
  const std::array<timespec, 2> read_and_written{
      {{.tv_sec = 0, .tv_nsec = UTIME_NOW}, {.tv_sec = 0, .tv_nsec = UTIME_OMIT}}};
  ::utimensat(AT_FDCWD, file.c_str(), read_and_written.data(), 0);
}

void claim(const fs::path& row_file, const fs::path& output_dir) {
  write_note(row_file.parent_path() / (claim_prefix(output_dir) + row_file.stem().string()),
             {{"output_dir", claimed_path(output_dir).native()}, {"launch", this_launch()}});
}

void release_claims(const RunConfig& config, Claims which) {
  const std::optional<fs::path> directory = find_cache_directory(config);
  if (!directory) return;
  const std::string prefix = claim_prefix(config.output_dir);
  bool has_released = false;
  for (const Entry& entry : entries_in(*directory)) {
    if (!entry.name.starts_with(prefix)) continue;
    if (which == Claims::of_earlier_launches && read_note(entry.path).value("launch", Json()) == this_launch())
      continue;
    discard(entry.path);
    has_released = true;
  }
  if (has_released) prune_cache(*directory, config.cache_copies);
}

void restrict_copies(const fs::path& directory, const std::string& dataset, const std::vector<fs::path>& files) {
  const std::string prefix = str(kRowsPrefix, dataset.substr(0, kDatasetDigits), '-');
  for (const Entry& entry : entries_in(directory)) {
    if (!is_row_file(entry.name) || !entry.name.starts_with(prefix)) continue;
    try {
      restrict_copy_of(files, entry.path);
    } catch (const std::system_error&) {
      if (std::error_code ignored; fs::exists(entry.path, ignored)) throw;  // else another job has pruned it
    }
  }
}

void prune_cache(const fs::path& directory, int64_t copies) {
  std::vector<Entry> entries = entries_in(directory);
  std::ranges::sort(entries, std::greater(), &Entry::used);
  const std::set<std::string> claimed = claimed_among(entries);
  const std::time_t now = std::time(nullptr);
  std::map<std::string, int64_t> kept_of_dataset;
  int64_t kept = 0;
  for (const Entry& entry : entries) {
    const bool is_unused = now - entry.used.first > kUnusedAfter;
    if (is_abandoned(entry, now) || (entry.is_own && entry.name.starts_with(kDigestPrefix) && is_unused)) {
      discard(entry.path);
    }
    if (!entry.is_own || !is_row_file(entry.name) || claimed.contains(entry.path.stem())) continue;
    int64_t& siblings = kept_of_dataset[entry.name.substr(kRowsPrefix.size(), kDatasetDigits)];
    if (is_unused || siblings == copies || kept == kDatasetsKept * copies) {
      discard(entry.path);
    } else {
      ++siblings;
      ++kept;
    }
  }
}

}  // namespace longhaul::data
