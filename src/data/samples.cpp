#include "longhaul/data/samples.hpp"

#include <algorithm>
#include <atomic>
#include <exception>
#include <future>
#include <set>
#include <utility>

#include "longhaul/cluster/agree.hpp"
#include "longhaul/data/record_encoder.hpp"
#include "longhaul/data/record_reader.hpp"

namespace longhaul::data {
namespace {

using Fate = Tally::Fate;

constexpr size_t kBatchBytesPerThread = size_t{1} << 20U;

// A record on its way through the threads. A failure travels with it, so that the first in file order is reported.
struct Item {
  RawRecord raw;
  EncodedRecord encoded;
  std::exception_ptr failure;
};

struct Batch {
  std::vector<Item> items;
  std::exception_ptr read_failure;  // what stopped the reading after the items
};

Batch read_batch(RecordReader& reader, int threads) {
  Batch batch;
  try {
    for (size_t bytes = 0; bytes < kBatchBytesPerThread * threads || std::ssize(batch.items) < threads;) {
      std::optional<RawRecord> raw = reader.next();
      if (!raw) break;
      bytes += raw->json.size() + sizeof(Item);
      batch.items.push_back({std::move(*raw)});
    }
  } catch (...) {
    batch.read_failure = std::current_exception();
  }
  return batch;
}

void encode_items(std::vector<Item>& items, const RecordEncoder& encoder, int threads) {
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t at = next++; at < items.size(); at = next++) {
      try {
        cluster::throw_if_stopping();
        items[at].encoded = encoder.encode(items[at].raw.json);
      } catch (const BadRecord&) {
        items[at].failure = std::current_exception();
      } catch (...) {
        items[at].failure = std::current_exception();
        next = items.size();  // every earlier item has been taken, and no later one matters
      }
    }
  };
  std::vector<std::future<void>> others;
  for (int64_t count = 1; count < std::min<int64_t>(threads, std::ssize(items)); ++count) {
    others.push_back(std::async(std::launch::async, work));
  }
  work();
  for (std::future<void>& other : others) other.get();
}

// What `strategy` keeps of a sample that is too long, less the parts that train nothing.
std::vector<Sample> cut_to_length(const Sample& sample, int64_t limit, const std::string& strategy) {
  std::vector<Sample> parts;
  if (strategy == "left") parts.push_back(sample.slice(sample.size() - limit, sample.size()));
  if (strategy == "right") parts.push_back(sample.slice(0, limit));
  for (int64_t begin = 0; strategy == "split" && begin < sample.size(); begin += limit) {
    parts.push_back(sample.slice(begin, std::min(begin + limit, sample.size())));
  }
  std::erase_if(parts, [](const Sample& part) { return part.targets() == 0; });
  return parts;
}

// Decides what becomes of each record, in file order.
class Collector {
 public:
  Collector(const RunConfig& config, int64_t max_length, const SampleSink& sink)
      : config_(config), max_length_(max_length), sink_(sink) {}

  bool wants_more() const { return wants_more_; }

  void take(Item& item, const std::string& place) {
    ++tally_.records;
    try {
      if (item.failure) std::rethrow_exception(item.failure);
    } catch (const BadRecord& bad) {
      note(Fate::dropped, bad.reason(), place, bad.what());
      return;
    } catch (const InputError& error) {
      refuse(place, ": ", error.what());
    }
    auto& [sample, kind] = item.encoded;
    if (concatenates(config_) && kind == RecordKind::chat) {
      refuse(place, ": packing_strategy: concat would cut this chat's answers off from their questions; use binpack, ",
             "or use_chat_template: false to train on it as plain text");
    }
    if (sample.size() > max_length_ && !concatenates(config_)) {
      take_long(item.encoded, place);
      return;
    }
    // Pre-tokenized rows are the user's to arrange: dropping one would shift every later batch.
    if (sample.targets() == 0) tally_.note(Fate::kept, "no target", place, "no label after the first token");
    keep(std::move(sample), kind, place);
  }

  SampleReport finish(const RecordEncoder& encoder) {
    if (tally_.targets == 0 && wants_more_) {
      refuse("dataset: ", join(config_.dataset), " has no target to train on. Of ", counted(tally_.records, "record"),
             tally_.records == 0 ? ", none is left" : ": ", tally_.reasons_in_short());
    }
    std::set<int32_t> stops;
    for (const RecordKind kind : kinds_) {
      if (const std::optional<int32_t> token = encoder.stop_token(kind)) stops.insert(*token);
    }
    return {tally_, {stops.begin(), stops.end()}, kinds_.contains(RecordKind::chat) ? encoder.chat_template() : ""};
  }

 private:
  void take_long(const EncodedRecord& record, const std::string& place) {
    const std::string& strategy = config_.truncation_strategy;
    const std::string reason = str("longer than max_length ", max_length_);
    const std::string length = counted(record.sample.size(), "token");
    std::vector<Sample> parts = cut_to_length(record.sample, max_length_, strategy);
    if (strategy == "delete") {
      note(Fate::dropped, reason, place, length + "; raise max_length, or set truncation_strategy");
    } else if (parts.empty()) {
      note(Fate::dropped, reason, place, str(length, ", and truncation_strategy: ", strategy, " leaves no target"));
    } else {
      note(Fate::cut, reason, place, length);
    }
    for (Sample& part : parts) keep(std::move(part), record.kind, place);
  }

  void note(Fate fate, const std::string& reason, const std::string& place, const std::string& detail) {
    if (config_.strict) {
      refuse(place, ": ", reason, ": ", detail, " (strict: false would ", fate == Fate::cut ? "cut" : "drop", " it)");
    }
    tally_.note(fate, reason, place, detail);
  }

  void keep(Sample&& sample, RecordKind kind, const std::string& place) {
    if (!wants_more_) return;
    ++tally_.samples;
    tally_.tokens += sample.size();
    tally_.targets += sample.targets();
    kinds_.insert(kind);
    wants_more_ = sink_(std::move(sample), place);
  }

  const RunConfig& config_;
  int64_t max_length_;
  const SampleSink& sink_;
  Tally tally_;
  std::set<RecordKind> kinds_;
  bool wants_more_ = true;
};

void collect_file(const std::string& file, const RecordEncoder& encoder, int threads, Collector& collector) {
  const std::unique_ptr<RecordReader> reader = open_records(file);
  const auto read_ahead = [&] { return std::async(std::launch::async, read_batch, std::ref(*reader), threads); };
  for (std::future<Batch> ahead = read_ahead(); ahead.valid();) {
    Batch batch = ahead.get();
    if (!batch.items.empty() && !batch.read_failure) ahead = read_ahead();
    encode_items(batch.items, encoder, threads);
    for (Item& item : batch.items) {
      collector.take(item, file + ':' + std::to_string(item.raw.line));
      if (!collector.wants_more()) return;
    }
    if (batch.read_failure) std::rethrow_exception(batch.read_failure);
  }
}

}  // namespace

bool concatenates(const RunConfig& config) { return config.packing && config.packing_strategy == "concat"; }

void check_data_keys(const RunConfig& config, const ModelFacts& model) {
  if (config.dataset.empty()) refuse("dataset is not set; give the path of a JSON or JSON Lines file");
  if (model.max_length < 2) refuse("max_length is ", model.max_length, ", but a target needs at least 2 tokens");
  if (concatenates(config) && (config.truncation_strategy == "left" || config.truncation_strategy == "right")) {
    refuse("truncation_strategy: ", config.truncation_strategy,
           " does not go with packing_strategy: concat, which keeps every token; remove one of them");
  }
  for (const std::string& file : config.dataset) open_records(file);
}

SampleReport for_each_sample(const RunConfig& config, const ModelFacts& model, int threads, const SampleSink& sink) {
  check_data_keys(config, model);
  const RecordEncoder encoder(config, model);
  Collector collector(config, model.max_length, sink);
  for (const std::string& file : config.dataset) {
    if (collector.wants_more()) collect_file(file, encoder, threads, collector);
  }
  return collector.finish(encoder);
}

}  // namespace longhaul::data
