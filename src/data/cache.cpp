#include "longhaul/data/cache.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <optional>
#include <span>
#include <utility>

#include "longhaul/base/hash.hpp"
#include "longhaul/base/log.hpp"
#include "longhaul/base/random.hpp"
#include "longhaul/base/stopwatch.hpp"
#include "longhaul/cluster/agree.hpp"
#include "longhaul/config/objective.hpp"
#include "longhaul/data/pair_samples.hpp"
#include "longhaul/data/record_encoder.hpp"
#include "longhaul/data/record_reader.hpp"
#include "longhaul/data/samples.hpp"
#include "longhaul/io/files.hpp"

#include "base/json.hpp"
#include "base/paths.hpp"
#include "data/cache_directory.hpp"
#include "data/content_digest.hpp"
#include "data/interleaving.hpp"
#include "data/model_names.hpp"
#include "data/permissions.hpp"
#include "data/pictures/file_list.hpp"
#include "data/pictures/processor.hpp"
#include "data/pictures/spill.hpp"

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

constexpr const char* kNotPacked = "not packed";
constexpr uint64_t kShuffleStream = 0x73616d706c6573;  // keeps this order apart from the epochs' orders of rows
constexpr int64_t kHashBytes = int64_t{1} << 22U;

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

// Digests of what is read from files.
struct Contents {
  std::string files, reading;  // the data alone; and how it is divided, tokenized and rendered

  std::string dataset(Split split) const { return Hasher().field(files).field(str(static_cast<int>(split))).hex(); }

  bool operator==(const Contents&) const = default;
};

bool has_sections(size_t sources, Split split) { return split == Split::validation && sources > 1; }

Contents contents_of(const RunConfig& config, const ModelFacts& model, Split split, int threads,
                     const fs::path& directory) {
  const std::vector<DataSource> sources = sources_of(config, split);
  const std::string files = noted_content_digest(files_of(sources), threads, directory);
  Hasher reading;
  for (const DataSource& source : sources) {
    reading.field(str(source.files.size(), '#', source.count.value_or(0)));
    for (const fs::path& file : source.files) reading.field(str(static_cast<int>(named_format(file))));
  }
  if (has_sections(sources.size(), split)) reading.field("sections");
  hash_tokenizer_and_template(config, model, reading);
  if (const std::optional<PictureFormat>& format = model.pictures) {
    reading.field(pictures::read_processor_settings(model.directory).dump());
    reading.field(join(std::vector<int64_t>{format->patch, format->merge, format->tile_side, format->token,
                                            format->open_token, format->end_token, config.max_pixels.value_or(0),
                                            config.do_image_splitting ? 1 + int64_t{*config.do_image_splitting} : 0}));
  }
  return {.files = files, .reading = reading.hex()};
}

bool lowers(const RunConfig& config, Split split) { return split == Split::training && lowers_packing_length(config); }

Hasher cache_key(const RunConfig& config, const ModelFacts& model, Split split, const Contents& contents) {
  Hasher hasher;
  hasher.field(join(std::vector<int64_t>{kRecipeVersion, kPlainRowFileVersion, model.vocab_size, model.max_length,
                                         config.use_chat_template, config.strict, config.packing,
                                         config.dataset_shuffle, config.data_seed, config.system.has_value(),
                                         config.streaming && split == Split::training, static_cast<int64_t>(split),
                                         std::bit_cast<int64_t>(config.split_dataset_ratio)}));
  hasher.field(config.truncation_strategy).field(config.packing_strategy).field(config.system.value_or(""));
  hasher.field(config.columns).field(config.loss_scale).field(config.chat_template_kwargs);
  hasher.field(str(packing_length_of(config, model.max_length), ' ', lowers(config, split), ' ',
                   config.given.contains("truncation_strategy")));
  if (trains_pairs(config)) hasher.field(rates_answers(config) ? "rated" : "compared");
  if (split == Split::training) hash_interleaving(config, hasher);
  hash_model_names(config, hasher);
  if (config.agent_template != "none") hasher.field(config.agent_template);  // so that it is checked
  hasher.field(contents.dataset(split)).field(contents.reading);
  return hasher;
}

// Beside another user's private file of the same rows, this user has a file of their own.
fs::path row_file_in(const fs::path& directory, const std::string& dataset, Hasher key) {
  fs::path shared = directory / row_file_name(dataset, key.hex());
  if (access(shared.c_str(), R_OK) == 0 || errno != EACCES) return shared;
  return directory / row_file_name(dataset, key.field(std::to_string(geteuid())).hex());
}

// A system message or a template may have come from a file that is no longer known, the config among them.
Origins origins_of(const RunConfig& config, const ModelFacts& model, const std::vector<DataSource>& sources) {
  if (config.system || !config.chat_template.empty() || !config.chat_template_kwargs.empty()) return std::nullopt;
  if (has_model_names(config)) return std::nullopt;
  std::vector<fs::path> files = files_of(sources);
  for (const char* name : kTextFiles) {
    if (std::error_code ignored; fs::is_regular_file(model.directory / name, ignored)) {
      files.push_back(model.directory / name);
    }
  }
  return files;
}

fs::path cache_directory(const RunConfig& config) {
  const std::optional<fs::path> directory = find_cache_directory(config);
  if (!directory) refuse("cache_dir is not set, and there is no HOME to default to; set it to a writable directory");
  return *directory;
}

// Nobody else is meant to use the default directory, and it may hold files of unknown origins.
void hide_default_directory(const RunConfig& config, const fs::path& directory) {
  std::error_code ignored;
  if (!config.cache_dir.empty()) return;
  fs::permissions(directory, fs::perms::group_all | fs::perms::others_all, fs::perm_options::remove, ignored);
}

void make_writable(const fs::path& directory) {
  std::error_code error;
  fs::create_directories(directory, error);
  if (!error && access(directory.c_str(), W_OK | X_OK) != 0) error.assign(errno, std::generic_category());
  if (!error) return;
  refuse_file(error.value(), "cache_dir: cannot write to ", directory.string(), ": ", error.message(),
              "; set another directory");
}

std::optional<RowFile> open_if_sound(const fs::path& file, int threads) {
  std::error_code ignored;
  if (!fs::exists(file, ignored)) return std::nullopt;
  try {
    RowFile rows(file);
    rows.verify(threads);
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

// Empty for a file that is not there or not sound, which is left to open_if_sound.
std::string picture_list_of(const fs::path& file) try {
  return RowFile(file).notes().picture_list;
} catch (const std::exception&) {
  return {};
}

void reorder(std::vector<Sample>& samples, const std::vector<int64_t>& order) {
  std::vector<Sample> ordered;
  ordered.reserve(samples.size());
  for (const int64_t from : order) ordered.push_back(std::move(samples[from]));
  samples = std::move(ordered);
}

std::string strategy_of(const RunConfig& config, Split split) {
  if (!config.packing) return kNotPacked;
  return split == Split::validation ? "binpack" : config.packing_strategy;
}

Packing pack(std::span<const int64_t> lengths, std::span<const int64_t> patches, const std::string& strategy,
             int64_t capacity) {
  if (strategy == "binpack") return pack_with_pictures(lengths, patches, capacity);
  return strategy == "concat" ? pack_concatenated(lengths, capacity) : pack_singly(lengths);
}

// Adds the rows of a packing of the samples from `first` on.
void append_rows(const Packing& more, int64_t first, Packing& packing) {
  for (int64_t row = 0; row < more.rows(); ++row) {
    for (Piece piece : more.row(row)) {
      piece.sample += first;
      packing.pieces.push_back(piece);
    }
    packing.row_starts.push_back(std::ssize(packing.pieces));
  }
}

std::string describe(const Packing& packing, const std::string& strategy, int64_t capacity) {
  int64_t tokens = 0, longest = 0, long_samples = 0;
  for (const Piece& piece : packing.pieces) {
    tokens += std::min(piece.length, capacity);
    longest = std::max(longest, piece.length);
    long_samples += piece.length > capacity ? 1 : 0;
  }
  const std::string rows = str("data: ", counted(packing.rows(), "row"), " of up to ");
  if (strategy == kNotPacked) return str(rows, counted(longest, "token"), " (", strategy, ')');
  const double fill = static_cast<double>(tokens) / static_cast<double>(packing.rows() * capacity);
  return str(rows, counted(capacity, "token"), ", ", fixed(100 * fill, 1), "% full (", strategy, ')',
             long_samples == 0 ? ""
                               : str("; ", with_commas(long_samples), " of them hold one longer sample, of up to ",
                                     counted(longest, "token")));
}

void write_rows(const fs::path& file, const RunConfig& config, const ModelFacts& model, int threads, Split split) {
  std::vector<Sample> samples;
  pictures::Spill spill(file.parent_path() / "pictures");
  const SampleSink gather = [&](Sample&& sample, const std::string&) {
    spill.move_out(sample.pictures);
    samples.push_back(std::move(sample));
    return true;
  };
  const SampleReport report = for_each_sample(config, model, threads, gather, split);
  if (config.dataset_shuffle && split == Split::training) {
    reorder(samples, random_permutation(random_bits(config.data_seed, kShuffleStream), std::ssize(samples)));
  } else if (interleaves(config) && split == Split::training) {
    reorder(samples, interleaved_order(report.source_samples));
  }
  if (rates_answers(config)) add_mismatches(samples, model.max_length);
  const std::string strategy = strategy_of(config, split);
  std::vector<int64_t> lengths;
  lengths.reserve(samples.size());
  for (const Sample& sample : samples) lengths.push_back(sample.size());
  const int64_t full = packing_length_of(config, model.max_length);
  const int64_t capacity =
      lowers(config, split) ? lowered_packing_length(lengths, full, config.global_batch_size) : full;
  const std::vector<int64_t> patches = patches_of(samples);
  Packing packing = pack(lengths, patches, strategy, capacity);
  Sections sections;
  if (has_sections(report.source_samples.size(), split)) {
    sections.joint_fingerprint = fingerprint_of(samples, std::exchange(packing, {}));
    int64_t first = 0;
    for (const int64_t count : report.source_samples) {
      const auto own = [&](const std::vector<int64_t>& all) { return std::span(all).subspan(first, count); };
      if (count > 0) append_rows(pack(own(lengths), own(patches), strategy, capacity), first, packing);
      sections.ends.push_back(packing.rows());
      first += count;
    }
  }
  std::string summary = str(report.tally.describe(), '\n', describe(packing, strategy, capacity));
  if (capacity < full)
    summary += str("\ndata: packing_length is lowered from ", with_commas(full), " to give an epoch enough steps");
  write_row_file(file, samples, packing,
                 {.summary = summary,
                  .chat_template = report.chat_template,
                  .stop_tokens = report.stop_tokens,
                  .samples = std::ssize(samples),
                  .packing_length = capacity,
                  .worst_loss = report.worst_loss,
                  .picture_list = report.picture_list,
                  .section_ends = sections.ends,
                  .joint_fingerprint = sections.joint_fingerprint});
}

// A file that goes with the object, unless it has been renamed.
struct Temporary {
  fs::path path;

  ~Temporary() {
    std::error_code ignored;
    fs::remove(path, ignored);
  }
};

// One split's place in the cache.
class CachedSplit {
 public:
  CachedSplit(const RunConfig& config, const ModelFacts& model, Split split, int threads)
      : config_(config),
        model_(model),
        split_(split),
        threads_(threads),
        topic_(split == Split::training ? "data" : "validation data"),
        sources_(sources_of(config, split)),
        origins_(origins_of(config, model, sources_)),
        directory_(cache_directory(config)),
        contents_(contents_of(config, model, split, threads, directory_)) {}

  RowFile rows(const Stopwatch& watch) const {
    log_passed_over(sources_);
    hide_default_directory(config_, directory_);
    for (const Split split : {Split::training, Split::validation}) {
      restrict_copies(directory_, contents_.dataset(split), files_of(sources_));
    }
    if (std::optional<RowFile> found = find()) {
      log::info(topic_, ": found in the cache, so nothing is tokenized or packed: ", found->path().string());
      log::line(found->notes().summary);
      return std::move(*found);
    }
    RowFile built = build();
    log::line(built.notes().summary);
    log::info(topic_, ": prepared in ", format_duration(watch.seconds()), " and stored as ", built.path().string());
    prune_cache(directory_, config_.cache_copies);
    return built;
  }

 private:
  // Only rows know which pictures the data names. Where those have changed, their new state leads to another file.
  fs::path file_for(const RunConfig& config) const {
    for (std::string changes;;) {
      Hasher key = cache_key(config, model_, split_, contents_);
      if (!changes.empty()) key.field(changes);
      fs::path file = row_file_in(directory_, contents_.dataset(split_), std::move(key));
      if (!model_.pictures) return file;
      const pictures::ListDigests digests = pictures::look_again(picture_list_of(file), files_of(sources_), threads_);
      if (digests.listed == digests.present) return file;
      mark_used(file);
      changes += digests.present;
    }
  }

  // Before it is opened, so that another job does not prune it meanwhile.
  void keep(const fs::path& file) const {
    if (!model_.claimant.empty()) claim(file, model_.claimant);
    mark_used(file);
  }

  std::optional<RowFile> open(const fs::path& file) const {
    if (std::error_code ignored; !fs::exists(file, ignored)) return std::nullopt;
    keep(file);
    std::optional<RowFile> rows = open_if_sound(file, threads_);
    if (rows) restrict_copy_of(origins_, file);
    return rows;
  }

  std::optional<RowFile> find() const {
    if (std::optional<RowFile> rows = open(file_for(config_))) return rows;
    // A run that has begun knows the length that its first launch left to the data.
    RunConfig first = config_;
    first.packing_length.reset();
    if (!config_.packing_length || !lowers(first, split_)) return std::nullopt;
    std::optional<RowFile> rows = open(file_for(first));
    if (rows && rows->notes().packing_length != config_.packing_length) rows.reset();
    return rows;
  }

  RowFile build() const {
    make_writable(directory_);
    hide_default_directory(config_, directory_);
    prune_cache(directory_, config_.cache_copies);
    std::error_code ignored;
    const fs::path expected = file_for(config_);
    const bool replaces_damaged = fs::exists(expected, ignored);
    log::info(topic_, ": tokenizing ", counted(std::ssize(files_of(sources_)), "file"), " on ",
              counted(threads_, "thread"));
    const Temporary temporary{io::temporary_beside(expected)};
    create_copy_of(origins_, temporary.path);
    write_rows(temporary.path, config_, model_, threads_, split_);
    if (contents_of(config_, model_, split_, threads_, directory_) != contents_) {
      refuse("the ", topic_, " or the tokenizer changed while being read; start again");
    }
    const fs::path file = file_for(config_);
    keep(file);
    // Another job may have got there first. Its file stays: on NFS, replacing it would break that job's reads.
    if (replaces_damaged || !open_if_sound(file, threads_)) io::publish(temporary.path, file);
    return RowFile(file);
  }

  const RunConfig& config_;
  const ModelFacts& model_;
  Split split_;
  int threads_;
  const char* topic_;
  std::vector<DataSource> sources_;
  Origins origins_;
  fs::path directory_;
  Contents contents_;
};

}  // namespace

void hash_tokenizer_and_template(const RunConfig& config, const ModelFacts& model, Hasher& hasher) {
  hasher.field(given_chat_template(config).value_or(""));
  for (const char* name : kTextFiles) {
    if (fs::is_regular_file(model.directory / name)) hash_content(model.directory / name, hasher.field(name));
  }
  for (const std::string& token : model.new_special_tokens) hasher.field(token);
  const Json model_config = read_json_if_present(model.directory / "config.json");
  for (const char* field : {"model_type", "tokenizer_class"}) hasher.field(model_config.value(field, Json()).dump());
}

RowFile prepare_rows(const RunConfig& config, const ModelFacts& model, int threads, Split split) {
  const Stopwatch watch;
  check_data_keys(config, model, split);
  // A misspelt val_dataset must not wait for the training data to be tokenized.
  if (split == Split::training && !config.val_dataset.empty()) check_data_keys(config, model, Split::validation);
  RowFile rows = CachedSplit(config, model, split, threads).rows(watch);
  check_loss(rows.notes().worst_loss, config, split);
  return rows;
}

}  // namespace longhaul::data
