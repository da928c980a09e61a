#include "longhaul/data/cache.hpp"

#include <unistd.h>

#include <array>
#include <bit>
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
#include "longhaul/data/record_reader.hpp"
#include "longhaul/data/samples.hpp"
#include "longhaul/io/files.hpp"

#include "base/json.hpp"
#include "base/paths.hpp"

namespace longhaul::data {
namespace {

namespace fs = std::filesystem;

// All that the tokenizer and the template may be read from, besides two fields of config.json.
constexpr std::array kTextFiles{"tokenizer.json",
                                "tokenizer_config.json",
                                "special_tokens_map.json",
                                "added_tokens.json",
                                "chat_template.jinja",
                                "chat_template.json",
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

std::string cache_key(const RunConfig& config, const ModelFacts& model, Split split) {
  Hasher hasher;
  hasher.field(join(std::vector<int64_t>{kRecipeVersion, kRowFileVersion, model.vocab_size, model.max_length,
                                         config.use_chat_template, config.strict, config.packing,
                                         config.dataset_shuffle, config.data_seed, config.system.has_value(),
                                         config.streaming && split == Split::training, static_cast<int64_t>(split),
                                         std::bit_cast<int64_t>(config.split_dataset_ratio)}));
  hasher.field(config.truncation_strategy).field(config.packing_strategy).field(config.system.value_or(""));
  hasher.field(config.columns).field(config.loss_scale);
  for (const DataSource& source : sources_of(config, split)) {
    hasher.field(str(source.files.size(), '#', source.count.value_or(0)));
    for (const fs::path& file : source.files)
      hash_content(file, hasher.field(str(static_cast<int>(named_format(file)))));
  }
  hash_tokenizer_and_template(config, model, hasher);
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
  if (!error) return;
  refuse_file(error.value(), "cache_dir: cannot write to ", directory.string(), ": ", error.message(),
              "; set another directory");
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

std::string strategy_of(const RunConfig& config, Split split) {
  if (!config.packing) return "not packed";
  return split == Split::validation ? "binpack" : config.packing_strategy;
}

Packing pack(const std::vector<Sample>& samples, const std::string& strategy, int64_t max_length) {
  std::vector<int64_t> lengths;
  lengths.reserve(samples.size());
  for (const Sample& sample : samples) lengths.push_back(sample.size());
  if (strategy == "binpack") return pack_best_fit(lengths, max_length);
  return strategy == "concat" ? pack_concatenated(lengths, max_length) : pack_singly(lengths);
}

std::string describe(const Packing& packing, const std::string& strategy, int64_t max_length) {
  double tokens = 0;
  for (const Piece& piece : packing.pieces) tokens += static_cast<double>(piece.length);
  const double fill = tokens / static_cast<double>(packing.rows()) / static_cast<double>(max_length);
  return str("data: ", counted(packing.rows(), "row"), " of up to ", counted(max_length, "token"), ", ",
             fixed(100 * fill, 1), "% full (", strategy, ')');
}

void write_rows(const fs::path& file, const RunConfig& config, const ModelFacts& model, int threads, Split split) {
  std::vector<Sample> samples;
  const SampleSink gather = [&](Sample&& sample, const std::string&) {
    samples.push_back(std::move(sample));
    return true;
  };
  const SampleReport report = for_each_sample(config, model, threads, gather, split);
  if (config.dataset_shuffle && split == Split::training) shuffle(samples, config.data_seed);
  const std::string strategy = strategy_of(config, split);
  const Packing packing = pack(samples, strategy, model.max_length);
  const std::string summary = str(report.tally.describe(), '\n', describe(packing, strategy, model.max_length));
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

void hash_tokenizer_and_template(const RunConfig& config, const ModelFacts& model, Hasher& hasher) {
  hasher.field(given_chat_template(config).value_or(""));
  for (const char* name : kTextFiles) {
    if (fs::is_regular_file(model.directory / name)) hash_content(model.directory / name, hasher.field(name));
  }
  const Json model_config = read_json_if_present(model.directory / "config.json");
  for (const char* field : {"model_type", "tokenizer_class"}) hasher.field(model_config.value(field, Json()).dump());
}

RowFile prepare_rows(const RunConfig& config, const ModelFacts& model, int threads, Split split) {
  const Stopwatch watch;
  check_data_keys(config, model, split);
  // A misspelt val_dataset must not wait for the training data to be tokenized.
  if (split == Split::training && !config.val_dataset.empty()) check_data_keys(config, model, Split::validation);
  const char* const topic = split == Split::training ? "data" : "validation data";
  const std::string key = cache_key(config, model, split);
  const fs::path directory = fs::absolute(cache_directory(config)), file = directory / str("rows-", key, ".h5");
  if (std::optional<RowFile> rows = open_if_sound(file)) {
    log::info(topic, ": found in the cache, so nothing is tokenized or packed: ", file.string());
    log::line(rows->notes().summary);
    return std::move(*rows);
  }

  make_writable(directory);
  remove_abandoned(directory);
  std::error_code ignored;
  const bool replaces_damaged = fs::exists(file, ignored);
  int64_t files = 0;
  for (const DataSource& source : sources_of(config, split)) files += std::ssize(source.files);
  log::info(topic, ": tokenizing ", counted(files, "file"), " on ", counted(threads, "thread"));
  const Temporary temporary{io::temporary_beside(file)};
  write_rows(temporary.path, config, model, threads, split);
  if (cache_key(config, model, split) != key) {
    refuse("the ", topic, " or the tokenizer changed while being read; start again");
  }
  // Another job may have got there first. Its file stays: on NFS, replacing it would break that job's reads.
  if (replaces_damaged || !open_if_sound(file)) io::publish(temporary.path, file);

  RowFile rows(file);
  log::line(rows.notes().summary);
  log::info(topic, ": prepared in ", format_duration(watch.seconds()), " and stored as ", file.string());
  return rows;
}

}  // namespace longhaul::data
