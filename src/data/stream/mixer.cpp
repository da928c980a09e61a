#include "data/stream/mixer.hpp"

#include <algorithm>
#include <utility>

#include "longhaul/base/random.hpp"

namespace longhaul::data::stream {
namespace {

constexpr uint64_t kStreamKey = 0x73747265616d;  // keeps these shuffles apart from a prepared dataset's
constexpr size_t kMostLanes = 32;                // each holds a file open
constexpr int64_t kAssumedPackingRatio = 3;

}  // namespace

uint64_t Pass::key(Shuffle shuffle) const {
  const uint64_t of_pass = random_bits(random_bits(corpus.config.data_seed, kStreamKey), number);
  return random_bits(of_pass, static_cast<uint64_t>(shuffle));
}

Mixer::Mixer(const Pass& pass, MixerPosition from)
    : pass_(pass),
      lanes_(pass.corpus.config.dataset_shuffle ? std::min(kMostLanes, pass.corpus.sources.size()) : 1),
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

std::optional<size_t> Mixer::furthest_behind() const {
  std::optional<size_t> behind;
  for (size_t lane = 0; lane < lanes_.size(); ++lane) {
    if (position_.lanes[lane].source >= std::ssize(lanes_[lane].legs)) continue;
    if (!behind || progress_of(lane) < progress_of(*behind)) behind = lane;
  }
  return behind;
}

double Mixer::share_read() const {
  const std::optional<size_t> lane = furthest_behind();
  if (!lane) return 1;
  const double progress = progress_of(*lane);
  return progress < 0.98 ? progress : 1 - 0.0004 / (progress - 0.96);  // a packed file may hold more than expected
}

std::optional<FileRecord> Mixer::next() {
  while (const std::optional<size_t> lane = furthest_behind()) {
    pass_.pulse.throw_if_cancelled();
    if (std::optional<FileRecord> record = advance(lanes_[*lane], position_.lanes[*lane])) return record;
  }
  return std::nullopt;
}

// Nothing if it only moved on to the next file or source.
std::optional<FileRecord> Mixer::advance(Lane& lane, LanePosition& place) {
  const Leg& leg = lane.legs[place.source];
  const std::optional<int64_t> count = leg.source->count;
  if (place.file >= std::ssize(leg.files) || place.taken == count) {
    if (count && place.taken < *count) {
      pass_.maker.tally().remarks.push_back(str("warning: ", leg.source->name, '#', *count, " has only ",
                                                counted(place.taken, "record"), ", and a stream repeats none"));
    }
    lane.reader.reset();
    place = {.source = place.source + 1, .bytes = place.bytes};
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
  const int64_t bytes = file.is_packed ? std::ssize(raw->json) : place.at.offset - before.offset;
  place.bytes += std::max(bytes, leg.least_record_bytes);
  ++place.taken;
  ++position_.records;
  ++pass_.pulse.records_read;
  raw->file = &file.path;
  return FileRecord{std::move(*raw), &file};
}

}  // namespace longhaul::data::stream
