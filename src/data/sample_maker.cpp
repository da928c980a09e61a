#include "longhaul/data/sample_maker.hpp"

#include <algorithm>
#include <iterator>
#include <new>
#include <optional>
#include <utility>

#include "longhaul/config/objective.hpp"
#include "longhaul/data/pair_samples.hpp"
#include "longhaul/data/preference.hpp"

#include "data/encoding_room.hpp"
#include "data/model_names.hpp"
#include "data/pictures/tokens.hpp"

namespace longhaul::data {
namespace {

using Fate = Tally::Fate;

// Consecutive parts, of which each starts with the last token of the one before.
std::vector<Sample> split_up(const Sample& sample, int64_t limit) {
  std::vector<Sample> parts;
  for (int64_t begin = 0; begin + 1 < sample.size(); begin += limit - 1) {
    parts.push_back(sample.slice(begin, std::min(begin + limit, sample.size())));
  }
  return parts;
}

std::vector<Sample> with_targets(std::vector<Sample> parts) {
  std::erase_if(parts, [](const Sample& part) { return part.targets() == 0; });
  return parts;
}

std::vector<Sample> cut_to_length(const Sample& sample, int64_t limit, const std::string& strategy) {
  std::vector<Sample> parts;
  int64_t begin = strategy == "left" ? pictures::cut_after(sample, sample.size() - limit) : 0;
  while (begin < sample.size()) {
    const int64_t end = pictures::cut_before(sample, std::min(begin + limit, sample.size()));
    if (end > begin) parts.push_back(sample.slice(begin, end));
    if (strategy != "split") break;
    begin = end > begin ? end : pictures::cut_after(sample, begin + 1);  // past a picture that is too long itself
  }
  return parts;
}

}  // namespace

SampleMaker::SampleMaker(const RunConfig& config, const ModelFacts& model, Split split, pictures::FileList* list)
    : config_(config),
      max_length_(model.max_length),
      split_(split),
      columns_(config.columns),
      encoder_(config, model, list) {}

std::unique_ptr<RecordReader> SampleMaker::open(const std::filesystem::path& file, ReadPosition from,
                                                const OnRead& on_read) const {
  return open_records(file, from, columns_, on_read);
}

Attempt SampleMaker::encode(const RawRecord& raw) const {
  try {
    const EncodingRoom room(raw.bytes());
    const std::optional<RawRecord> named =
        has_model_names(config_) ? std::optional(with_model_names(raw, config_)) : std::nullopt;
    const RawRecord& record = named ? *named : raw;
    return {trains_pairs(config_) ? encode_preference(record, encoder_, rates_answers(config_))
                                  : encoder_.encode(record)};
  } catch (const BadRecord&) {
    return {.failure = std::current_exception(), .fatal = config_.strict};
  } catch (...) {
    return {.failure = std::current_exception(), .fatal = true};
  }
}

std::vector<Sample> SampleMaker::keep(Attempt&& attempt, const std::string& place) {
  ++tally_.records;
  try {
    if (attempt.failure) std::rethrow_exception(attempt.failure);
  } catch (const MaskedRecord& masked) {
    note(Fate::dropped_as_asked, masked.reason(), place, masked.what());
    return {};
  } catch (const BadRecord& bad) {
    note(Fate::dropped, bad.reason(), place, bad.what());
    return {};
  } catch (const InputError& error) {
    refuse(place, ": ", error.what());
  } catch (const std::bad_alloc&) {
    fail(place, ": there is not enough memory to tokenize this record; split it, or allow more memory");
  }
  EncodedRecord record = std::move(attempt.encoded);
  std::vector<Sample> samples = fit(std::move(record.samples), record.kind, place);
  if (samples.empty()) return samples;
  for (const Remark& remark : record.remarks) tally_.note(Fate::kept, remark.reason, place, remark.detail);
  for (const Sample& sample : samples) tally_.add(sample);
  kinds_.insert(record.kind);
  stops_.insert(record.stops.begin(), record.stops.end());
  return samples;
}

std::vector<Sample> SampleMaker::fit(std::vector<Sample> samples, RecordKind kind, const std::string& place) {
  const bool is_chat = kind == RecordKind::chat, any_length = concatenates(config_) && !is_chat;
  if (concatenates(config_) && is_chat && split_ == Split::training) {
    refuse(place, ": packing_strategy: concat would cut this chat's answers off from their questions; use binpack, ",
           "or use_chat_template: false to train on it as plain text");
  }
  if (any_length && !samples.front().pictures.empty()) {
    refuse(place, ": packing_strategy: concat would cut through this record's pictures; use binpack");
  }
  const int64_t longest = std::ranges::max_element(samples, {}, &Sample::longest_sequence)->longest_sequence();
  if (longest > max_length_) {
    if (!any_length) return truncate(std::move(samples), longest, place);
    // Validation rows are not concatenated, but every target of a text counts there too.
    if (split_ == Split::validation) return with_targets(split_up(samples.front(), max_length_));
  }
  // Pre-tokenized rows are the user's to arrange: dropping one would shift every later batch.
  if (samples.front().targets() == 0) tally_.note(Fate::kept, "no target", place, "no label after the first token");
  return samples;
}

// A record's samples are dropped together.
std::vector<Sample> SampleMaker::truncate(std::vector<Sample> samples, int64_t longest, const std::string& place) {
  const std::string& strategy = config_.truncation_strategy;
  const std::string reason = str("longer than max_length ", max_length_), length = counted(longest, "token");
  const Fate dropped = config_.given.contains("truncation_strategy") ? Fate::dropped_as_asked : Fate::dropped;
  if (strategy == "delete") {
    note(dropped, reason, place, length + "; raise max_length, or set truncation_strategy");
    return {};
  }
  std::vector<Sample> parts;
  for (Sample& sample : samples) {
    if (sample.longest_sequence() <= max_length_) {
      parts.push_back(std::move(sample));
    } else if (sample.pair) {
      if (std::optional<Sample> cut = cut_pair(sample, max_length_, strategy == "left"))
        parts.push_back(std::move(*cut));
    } else {
      std::ranges::move(with_targets(cut_to_length(sample, max_length_, strategy)), std::back_inserter(parts));
    }
  }
  if (parts.empty()) {
    note(dropped, reason, place,
         str(length, ", and truncation_strategy: ", strategy, " leaves no target",
             compares_answers(config_) ? " that tells its answers apart" : ""));
  } else {
    note(Fate::cut, reason, place, length);
  }
  return parts;
}

void SampleMaker::note(Fate fate, const std::string& reason, const std::string& place, const std::string& detail) {
  if (config_.strict) {
    refuse(place, ": ", reason, ": ", detail, " (strict: false would ", fate == Fate::cut ? "cut" : "drop", " it)");
  }
  tally_.note(fate, reason, place, detail);
}

void SampleMaker::warn_of_unmatched_columns(Tally& tally) const {
  for (const std::string& name : columns_.unmatched()) {
    tally.remarks.push_back(str("warning: columns: no record has the field ", name));
  }
}

SampleReport SampleMaker::report() const {
  std::set<int32_t> stops = stops_;
  for (const RecordKind kind : kinds_) {
    if (const std::vector<int32_t> usual = encoder_.stop_tokens(kind); !usual.empty()) stops.insert(usual.front());
  }
  return {tally_, {stops.begin(), stops.end()}, kinds_.contains(RecordKind::chat) ? encoder_.chat_template() : ""};
}

}  // namespace longhaul::data
