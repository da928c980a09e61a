#include "longhaul/data/cache.hpp"

#include <unistd.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <cstdlib>
#include <optional>
#include <utility>

#include "longhaul/base/hash.hpp"
#include "longhaul/base/log.hpp"
#include "longhaul/base/random.hpp"
#include "longhaul/base/stopwatch.hpp"
#include "longhaul/cluster/agree.hpp"
#include "longhaul/data/record_encoder.hpp"
#include "longhaul/data/samples.hpp"
#include "longhaul/io/files.hpp"

namespace longhaul::data {
namespace {

namespace fs = std::filesystem;

// Raise it with any change to reading, tokenizing, rendering or packing that gives the same inputs other rows.
constexpr int kRecipeVersion = 1;

// All that the tokenizer and the template may be read from.
constexpr std::array kTextFiles{"tokenizer.json",
                                "tokenizer_config.json",
                                "special_tokens_map.json",
                                "added_tokens.json",
                                "chat_template.jinja",
                                "chat_template.json",
                                "config.json",
                                "additional_chat_templates/tool_use.jinja"};

constexpr uint64_t kShuffleStream = 0x73616d706c6573;  // keeps this order apart from the epochs' orders of rows
constexpr int64_t kHashBytes = int64_t{1} << 22U;
constexpr std::chrono::hours kAbandonedAfter{24};

// Unlike hash_file, this can be stopped.
void hash_content(const fs::path& path, Hasher& hasher) {
  const io::File file(path, io::File::Mode::read);
  const int64_t size = file.size();
  hasher.field(std::to_string(size));
  std::vector<char> buffer(std::min(size, kHashBytes));
  for (int64_t offset = 0; offset < size; offset += kHashBytes) {
    cluster::throw_if_stopping();
    const int64_t count = std::min(kHashBytes, size - offset);
    file.read(offset, buffer.data(), count);
    hasher.bytes(buffer.data(), count);
  }
}

std::string cache_key(const RunConfig& config, const ModelFacts& model) {
  Hasher hasher;
  hasher.field(
      join(std::vector<int64_t>{kRecipeVersion, kRowFileVersion, model.vocab_size, model.max_length,
                                config.use_chat_template, config.strict, config.packing, config.dataset_shuffle,
                                config.data_seed, config.system.has_value(), std::ssize(config.dataset)}));
  hasher.field(config.truncation_strategy).field(config.packing_strategy).field(config.system.value_or(""));
  hasher.field(given_chat_template(config).value_or(""));
  for (const std::string& file : config.dataset) hash_content(file, hasher);
  for (const char* name : kTextFiles) {
    if (fs::is_regular_file(model.directory / name)) hash_content(model.directory / name, hasher.field(name));
  }
  return hasher.hex();
}

fs::path cache_directory(const RunConfig& config) {
  if (!config.cache_dir.empty()) return config.cache_dir;
  for (const auto& [variable, below] :
       {std::pair{"XDG_CACHE_HOME", "longhaul/data"}, {"HOME", ".cache/longhaul/data"}}) {
    const char* root = std::getenv(variable);
    if (root != nullptr && *root != '\0') return fs::path(root) / below;
  }
  refuse("cache_dir is not set, and there is no HOME to default to; set it to a writable directory");
}

void make_writable(const fs::path& directory) {
  std::error_code error;
  fs::create_directories(directory, error);
  if (!error && access(directory.c_str(), W_OK | X_OK) != 0) error.assign(errno, std::generic_category());
  if (error)
    refuse("cache_dir: cannot write to ", directory.string(), ": ", error.message(), "; set another directory");
}

// Takes away what killed jobs left half written. A younger file may be another job's work in progress.
void remove_abandoned(const fs::path& directory) {
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(directory, error)) {
    if (!io::is_temporary(entry.path()) || !entry.path().filename().string().starts_with(".rows-")) continue;
    const auto written = entry.last_write_time(error);
    if (!error && fs::file_time_type::clock::now() - written > kAbandonedAfter) fs::remove(entry.path(), error);
  }
}

std::optional<RowFile> open_if_sound(const fs::path& file) {
  std::error_code ignored;
  if (!fs::exists(file, ignored)) return std::nullopt;
  try {
    RowFile rows(file);
    rows.verify();
    return rows;
  } catch (const InputError&) {
    throw;
  } catch (const Stopped&) {
    throw;
  } catch (const std::exception& error) {
    log::warn("the data cache is damaged and will be rebuilt: ", error.what());
    return std::nullopt;
  }
}

void shuffle(std::vector<Sample>& samples, int64_t seed) {
  std::vector<Sample> shuffled;
  shuffled.reserve(samples.size());
  for (const int64_t from : random_permutation(random_bits(seed, kShuffleStream), std::ssize(samples))) {
    shuffled.push_back(std::move(samples[from]));
  }
  samples = std::move(shuffled);
}

Packing pack(const std::vector<Sample>& samples, const RunConfig& config, int64_t max_length) {
  std::vector<int64_t> lengths;
  lengths.reserve(samples.size());
  for (const Sample& sample : samples) lengths.push_back(sample.size());
  if (!config.packing) return pack_singly(lengths);
  return concatenates(config) ? pack_concatenated(lengths, max_length) : pack_best_fit(lengths, max_length);
}

std::string describe(const Packing& packing, const RunConfig& config, int64_t max_length) {
  double tokens = 0;
  for (const Piece& piece : packing.pieces) tokens += static_cast<double>(piece.length);
  const double fill = tokens / static_cast<double>(packing.rows()) / static_cast<double>(max_length);
  return str("data: ", counted(packing.rows(), "row"), " of up to ", counted(max_length, "token"), ", ",
             fixed(100 * fill, 1), "% full (", config.packing ? config.packing_strategy : "not packed", ')');
}

void write_rows(const fs::path& file, const RunConfig& config, const ModelFacts& model, int threads) {
  std::vector<Sample> samples;
  const SampleReport report = for_each_sample(config, model, threads, [&](Sample&& sample, const std::string&) {
    samples.push_back(std::move(sample));
    return true;
  });
  if (config.dataset_shuffle) shuffle(samples, config.data_seed);
  const Packing packing = pack(samples, config, model.max_length);
  const std::string summary = str(report.tally.describe(), '\n', describe(packing, config, model.max_length));
  write_row_file(file, samples, packing, {summary, report.chat_template, report.stop_tokens});
}

// A file that goes with the object, unless it has been renamed.
struct Temporary {
  fs::path path;

  ~Temporary() {
    std::error_code ignored;
    fs::remove(path, ignored);
  }
};

}  // namespace

RowFile prepare_rows(const RunConfig& config, const ModelFacts& model, int threads) {
  const Stopwatch watch;
  check_data_keys(config, model);
  const std::string key = cache_key(config, model);
  const fs::path directory = fs::absolute(cache_directory(config)), file = directory / str("rows-", key, ".h5");
  if (std::optional<RowFile> rows = open_if_sound(file)) {
    log::info("data: found in the cache, so nothing is tokenized or packed: ", file.string());
    log::line(rows->notes().summary);
    return std::move(*rows);
  }

  make_writable(directory);
  remove_abandoned(directory);
  std::error_code ignored;
  const bool replaces_damaged = fs::exists(file, ignored);
  log::info("data: tokenizing ", counted(std::ssize(config.dataset), "file"), " on ", counted(threads, "thread"));
  const Temporary temporary{io::temporary_beside(file)};
  write_rows(temporary.path, config, model, threads);
  if (cache_key(config, model) != key) {
    refuse("dataset: ", join(config.dataset), " or the tokenizer changed while being read; start again");
  }
  // Another job may have got there first. Its file stays: on NFS, replacing it would break that job's reads.
  if (replaces_damaged || !open_if_sound(file)) io::publish(temporary.path, file);

  RowFile rows(file);
  log::line(rows.notes().summary);
  log::info("data: prepared in ", format_duration(watch.seconds()), " and stored as ", file.string());
  return rows;
}

}  // namespace longhaul::data
