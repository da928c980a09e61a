#include "longhaul/data/samples.hpp"

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "longhaul/base/hash.hpp"
#include "longhaul/cluster/agree.hpp"

#include "data/cache_directory.hpp"
#include "data/encoded_source.hpp"
#include "data/interleaving.hpp"
#include "data/pictures/file_list.hpp"

namespace longhaul::data {
namespace {

using Digests = std::unordered_set<uint64_t>;

uint64_t digest_of(const Sample& sample) {
  return hash64({reinterpret_cast<const char*>(sample.tokens.data()), sample.tokens.size() * sizeof(int32_t)}) +
         digest_of_pictures(sample.pictures);
}

bool reads_val_dataset(const RunConfig& config, Split split) {
  return split == Split::validation && !config.val_dataset.empty();
}

const char* key_of(const RunConfig& config, Split split) {
  return reads_val_dataset(config, split) ? "val_dataset" : "dataset";
}

const std::vector<std::string>& entries_of(const RunConfig& config, Split split) {
  return reads_val_dataset(config, split) ? config.val_dataset : config.dataset;
}

// An entry that finds no file is refused by whatever reads it.
std::vector<std::filesystem::path> files_named_by(const std::vector<std::string>& entries, const char* key,
                                                  const Exclusions& exclusions) {
  std::vector<std::filesystem::path> files;
  for (const std::string& entry : entries) {
    try {
      const DataSource source = list_sources({entry}, key, exclusions).front();
      files.insert(files.end(), source.files.begin(), source.files.end());
    } catch (const InputError&) {
      continue;
    }
  }
  return files;
}

// Whoever gives both keys one dataset expects its own validation split.
void check_is_held_out(const DataSource& source, const RunConfig& config) {
  if (!source.lacks_validation) return;
  if (std::ranges::count(files_named_by(config.dataset, "dataset", {}), source.files.front()) == 0) return;
  refuse(source.name, " has no validation or test split, and its only split is trained on. Hold records out with ",
         "split_dataset_ratio, or to evaluate on the training data, name that split, as in @train");
}

// Hands the samples of one split to the sink, source by source.
class Collector {
 public:
  Collector(const RunConfig& config, const ModelFacts& model, Split split, int threads, const SampleSink& sink)
      : config_(config),
        split_(split),
        threads_(threads),
        sink_(sink),
        sources_(sources_of(config, split)),
        maker_(config, model, split, &picture_files_) {}

  SampleReport run() {
    if (config_.split_dataset_ratio > 0 && split_ == Split::training) find_held_out();
    Tally& tally = maker_.tally();
    Loss worst;
    const std::vector<Selection> mixed = interleave();
    std::vector<int64_t> source_samples;
    log::Progress progress = progress_of("data: tokenizing");
    for (size_t at = 0; at < sources_.size(); ++at) {
      const DataSource& source = sources_[at];
      const int64_t samples = tally.samples, tokens = tally.tokens;
      if (!collect(source, mixed.empty() ? Selection(source, config_, split_) : mixed[at], progress))
        return maker_.report();
      source_samples.push_back(tally.samples - samples);
      if (Loss loss = tally.take_loss("in " + source.name); loss.share() > worst.share()) worst = std::move(loss);
      if (sources_.size() == 1) continue;
      tally.remarks.push_back(str("data: ", counted(tally.samples - samples, "sample"), " with ",
                                  counted(tally.tokens - tokens, "token"), " from ", source.name));
    }
    if (tally.targets == 0) refuse_empty(tally);
    maker_.warn_of_unmatched_columns(tally);
    SampleReport report = maker_.report();
    report.source_samples = std::move(source_samples);
    report.picture_list = picture_files_.to_text(files_of(sources_));
    // A held-out share is too small to judge by, and the rest of its dataset is judged.
    if (split_ == Split::training || reads_val_dataset(config_, split_)) report.worst_loss = std::move(worst);
    return report;
  }

 private:
  // A sample of a record that is taken more than once.
  struct Repeated {
    Sample sample;
    std::string place;
    int64_t copies = 0;
  };

  log::Progress progress_of(const char* work) const {
    return {work, log::Progress::kBytes, bytes_of(files_of(sources_))};
  }

  // Datasets hold duplicates, so it is not enough to leave out the held-out records themselves.
  void find_held_out() {
    const AttemptSink remember = [&](Attempt&& attempt, const std::string& place, int64_t) {
      if (attempt.fatal)
        maker_.keep(std::move(attempt), place);  // which throws
      else if (!attempt.failure)
        held_out_.insert(digest_of(attempt.encoded.samples.back()));
      return true;
    };
    log::Progress progress = progress_of("data: finding the held-out records");
    for (const DataSource& source : sources_) {
      encode_source(source, Selection(source, config_, Split::validation), maker_, threads_, remember, progress);
    }
  }

  // What each source gives under interleave_prob; empty if that does not apply.
  std::vector<Selection> interleave() {
    std::vector<Selection> selections;
    if (split_ != Split::training || config_.streaming || !interleaves(config_)) return selections;
    std::vector<int64_t> sizes;
    for (const DataSource& source : sources_) {
      sizes.push_back(selections.emplace_back(source, config_, split_).size());
      if (sizes.back() == 0) refuse_to_interleave_empty(source.name);
    }
    const std::vector<int64_t> counts = interleaved_counts(sizes, config_);
    for (size_t at = 0; at < sources_.size(); ++at) {
      selections[at].resize(counts[at]);
      maker_.tally().remarks.push_back(str("data: interleave_prob takes ", counted(counts[at], "record"), " from the ",
                                           with_commas(sizes[at]), " of ", sources_[at].name));
    }
    return selections;
  }

  bool repeats_held_out(const Attempt& attempt) {
    if (config_.split_dataset_ratio == 0 || attempt.failure) return false;
    const uint64_t digest = digest_of(attempt.encoded.samples.back());
    return split_ == Split::training ? held_out_.contains(digest) : !held_out_.insert(digest).second;
  }

  // Returns whether the sink wants more. Further copies follow in whole passes, and are not encoded again.
  bool collect(const DataSource& source, const Selection& selection, log::Progress& progress) {
    Tally& tally = maker_.tally();
    std::vector<Repeated> repeated;
    const AttemptSink take = [&](Attempt&& attempt, const std::string& place, int64_t copies) {
      if (repeats_held_out(attempt)) {
        ++tally.records;
        tally.note(Tally::Fate::dropped_as_asked, "repeats a held-out record", place,
                   "split_dataset_ratio took one like it");
        return true;
      }
      for (Sample& sample : maker_.keep(std::move(attempt), place)) {
        if (copies > 1) repeated.push_back({sample, place, copies});
        if (!sink_(std::move(sample), place)) return false;
      }
      return true;
    };
    if (!encode_source(source, selection, maker_, threads_, take, progress)) return false;
    for (int64_t pass = 2; !repeated.empty(); ++pass) {
      cluster::throw_if_stopping();
      for (const Repeated& again : repeated) {
        tally.add(again.sample);
        if (!sink_(Sample(again.sample), again.place)) return false;
      }
      std::erase_if(repeated, [&](const Repeated& again) { return again.copies == pass; });
    }
    return true;
  }

  [[noreturn]] void refuse_empty(const Tally& tally) const {
    const bool is_share = split_ == Split::validation && config_.val_dataset.empty();
    refuse(is_share ? "split_dataset_ratio" : key_of(config_, split_), is_share ? ": the held-out share of " : ": ",
           join(entries_of(config_, split_)), " has no target to ", split_ == Split::training ? "train" : "evaluate",
           " on. Of ", counted(tally.records, "record"), tally.records == 0 ? ", none is left" : ": ",
           tally.reasons_in_short());
  }

  const RunConfig& config_;
  Split split_;
  int threads_;
  const SampleSink& sink_;
  std::vector<DataSource> sources_;
  pictures::FileList picture_files_;
  SampleMaker maker_;
  Digests held_out_;
};

}  // namespace

bool has_validation(const RunConfig& config) { return !config.val_dataset.empty() || config.split_dataset_ratio > 0; }

std::vector<DataSource> sources_of(const RunConfig& config, Split split) {
  Exclusions exclusions;
  if (!config.output_dir.empty()) exclusions.directories["output_dir"] = config.output_dir;
  if (const auto cache = find_cache_directory(config)) exclusions.directories["cache_dir"] = *cache;
  if (!reads_val_dataset(config, split))
    exclusions.validation_files = files_named_by(config.val_dataset, "val_dataset", exclusions);
  return list_sources(entries_of(config, split), key_of(config, split), exclusions);
}

void check_loss(const Loss& loss, const RunConfig& config, Split split) {
  const std::optional<std::string> complaint = loss.complaint(config.max_dropped_share);
  if (complaint && !config.has_begun) refuse(key_of(config, split), ": ", *complaint);
}

void check_data_keys(const RunConfig& config, const ModelFacts& model, Split split) {
  if (config.split_dataset_ratio > 0 && !config.val_dataset.empty()) {
    refuse("val_dataset and split_dataset_ratio both give the validation data; remove one of them");
  }
  if (config.split_dataset_ratio > 0 && config.streaming) {
    refuse("split_dataset_ratio does not go with streaming, which never counts the records; set val_dataset instead");
  }
  if (entries_of(config, split).empty())
    refuse("dataset is not set; give the path of a file, a directory or a glob, or the id of a fetched dataset");
  if (model.max_length < 2) refuse("max_length is ", model.max_length, ", but a target needs at least 2 tokens");
  if (concatenates(config) && (config.truncation_strategy == "left" || config.truncation_strategy == "right")) {
    refuse("truncation_strategy: ", config.truncation_strategy,
           " does not go with packing_strategy: concat, which keeps every token; remove one of them");
  }
  if (concatenates(config) && config.packing_length > model.max_length) {
    refuse("packing_length is above max_length (", model.max_length,
           "), but with packing_strategy: concat a row may be ", "one text; raise max_length too");
  }
  const Columns columns(config.columns);
  for (const DataSource& source : sources_of(config, split)) {
    try {
      check_is_held_out(source, config);
      for (const std::filesystem::path& file : source.files) {
        cluster::throw_if_stopping();
        open_records(file, {}, columns);
      }
    } catch (const InputError& error) {
      refuse(key_of(config, split), ": ", error.what());
    }
  }
}

SampleReport for_each_sample(const RunConfig& config, const ModelFacts& model, int threads, const SampleSink& sink,
                             Split split) {
  check_data_keys(config, model, split);
  return Collector(config, model, split, threads, sink).run();
}

}  // namespace longhaul::data
