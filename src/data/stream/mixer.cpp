#include "data/stream/mixer.hpp"

#include <algorithm>
#include <utility>

#include "longhaul/base/random.hpp"

#include "data/interleaving.hpp"
#include "data/records/fields.hpp"

namespace longhaul::data::stream {
namespace {

constexpr uint64_t kStreamKey = 0x73747265616d;  // keeps these shuffles apart from a prepared dataset's
constexpr size_t kMostLanes = 32;                // each holds a file open
constexpr int64_t kAssumedPackingRatio = 3;

size_t count_lanes(const Corpus& corpus) {
  if (interleaves(corpus.config)) return corpus.sources.size();
  return corpus.config.dataset_shuffle ? std::min(kMostLanes, corpus.sources.size()) : 1;
}

// As JSON text. Stored positions count so.
int64_t unpacked_bytes(const RawRecord& raw) try {
  if (!raw.row) return std::ssize(raw.json);
  return std::ssize(records::fields_of(raw).dump(-1, ' ', false, Json::error_handler_t::replace));
} catch (const BadRecord&) {
  return static_cast<int64_t>(raw.bytes());
}

}  // namespace

uint64_t Pass::key(Shuffle shuffle) const {
  const uint64_t of_pass = random_bits(random_bits(corpus.config.data_seed, kStreamKey), number);
  return random_bits(of_pass, static_cast<uint64_t>(shuffle));
}

Mixer::Mixer(const Pass& pass, MixerPosition from)
    : pass_(pass),
      interleaves_(interleaves(pass.corpus.config)),
      lanes_(count_lanes(pass.corpus)),
      position_(std::move(from)) {
  position_.lanes.resize(lanes_.size());
  for (size_t source = 0; source < pass.corpus.sources.size(); ++source)
    add_leg(source, lanes_[source % lanes_.size()]);
}

void Mixer::add_leg(size_t source, Lane& lane) const {
  Leg& leg = lane.legs.emplace_back(Leg{&pass_.corpus.sources[source]});
  const std::vector<Corpus::File>& files = leg.source->files;
  const bool shuffles = pass_.corpus.config.dataset_shuffle && !leg.source->count;
  const std::vector<int64_t> order =
      random_permutation(random_bits(pass_.key(Pass::Shuffle::files), source), std::ssize(files));
  int64_t bytes = 0;
  for (int64_t index = 0; index < std::ssize(files); ++index) {
    const Corpus::File* file = leg.files.emplace_back(&files[shuffles ? order[index] : index]);
    bytes += file->size * (file->is_packed ? kAssumedPackingRatio : 1);
  }
  lane.expected_bytes += bytes;
  if (leg.source->count) leg.least_record_bytes = bytes / *leg.source->count;
}

double Mixer::progress_of(size_t lane) const {
  return static_cast<double>(position_.lanes[lane].bytes) / static_cast<double>(lanes_[lane].expected_bytes);
}

bool Mixer::has_ended(size_t lane) const { return position_.lanes[lane].source >= std::ssize(lanes_[lane].legs); }

std::optional<size_t> Mixer::furthest_behind() const {
  std::optional<size_t> behind;
  for (size_t lane = 0; lane < lanes_.size(); ++lane) {
    if (has_ended(lane)) continue;
    if (!behind || progress_of(lane) < progress_of(*behind)) behind = lane;
  }
  return behind;
}

// Nothing at the end of the pass.
std::optional<size_t> Mixer::next_due() const {
  if (!interleaves_) return furthest_behind();
  const RunConfig& config = pass_.corpus.config;
  const auto time_of = [&](size_t lane) {
    return static_cast<double>(position_.lanes[lane].given) / config.interleave_prob.at(lane);
  };
  size_t due = 0, ended = 0;
  for (size_t lane = 0; lane < lanes_.size(); ++lane) {
    if (has_ended(lane)) ++ended;
    if (time_of(lane) < time_of(due)) due = lane;
  }
  return ended < (exhausts_all(config) ? lanes_.size() : 1) ? std::optional(due) : std::nullopt;
}

double Mixer::share_read() const {
  if (!next_due()) return 1;
  double progress = progress_of(furthest_behind().value());
  if (interleaves_ && !exhausts_all(pass_.corpus.config)) {
    for (size_t lane = 0; lane < lanes_.size(); ++lane) progress = std::max(progress, progress_of(lane));
  }
  return progress < 0.98 ? progress : 1 - 0.0004 / (progress - 0.96);  // a packed file may hold more than expected
}

std::optional<RawRecord> Mixer::next() {
  while (const std::optional<size_t> lane = next_due()) {
    pass_.pulse.throw_if_cancelled();
    if (std::optional<RawRecord> record = advance(lanes_[*lane], position_.lanes[*lane])) return record;
  }
  return std::nullopt;
}

// Nothing if it only moved on to the next file or source.
std::optional<RawRecord> Mixer::advance(Lane& lane, LanePosition& place) {
  const Leg& leg = lane.legs[interleaves_ ? 0 : place.source];
  const std::optional<int64_t> count = leg.source->count;
  if (place.file >= std::ssize(leg.files) || place.taken == count) {
    if (interleaves_ && place.taken == 0) refuse_to_interleave_empty(leg.source->name);
    if (count && place.taken < *count && !interleaves_) {
      pass_.maker.tally().remarks.push_back(str("warning: ", leg.source->name, '#', *count, " has only ",
                                                counted(place.taken, "record"), ", and a stream repeats none"));
    }
    lane.reader.reset();
    place = {.source = place.source + 1, .bytes = place.bytes, .given = place.given};
    return std::nullopt;
  }

  const Corpus::File& file = *leg.files[place.file];
  if (!lane.reader) {
    file.check_unchanged();
    lane.reader = pass_.maker.open(file.path, place.at);
  }
  std::optional<RawRecord> raw = lane.reader->next();
  if (!raw) {
    file.check_unchanged();
    lane.reader.reset();
    ++place.file;
    place.at = {};
    return std::nullopt;
  }

  const ReadPosition before = std::exchange(place.at, lane.reader->position());
  const int64_t bytes = file.is_packed || file.is_arrow ? unpacked_bytes(*raw) : place.at.offset - before.offset;
  place.bytes += std::max(bytes, leg.least_record_bytes);
  ++place.taken;
  if (interleaves_) ++place.given;
  ++position_.records;
  ++pass_.pulse.records_read;
  raw->file = &file.path;
  return raw;
}

}  // namespace longhaul::data::stream
