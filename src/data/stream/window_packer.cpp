#include "data/stream/window_packer.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "longhaul/base/random.hpp"
#include "longhaul/config/objective.hpp"
#include "longhaul/data/pair_samples.hpp"
#include "longhaul/data/row_file.hpp"

namespace longhaul::data::stream {

int64_t window_rows(int64_t row_length) { return std::clamp<int64_t>((int64_t{1} << 24U) / row_length, 16, 128); }

WindowPacker::WindowPacker(const Pass& pass, const RowPosition& from)
    : pass_(pass), records_(pass, from.window), position_(from) {
  pack_next_window();
}

bool WindowPacker::has_row() {
  while (position_.rows_given >= std::ssize(order_)) {
    if (is_last_window_) return false;
    drop_packed_samples();
    pack_next_window();
  }
  return true;
}

Row WindowPacker::take_row() { return assemble_row(samples_, packing_.row(order_.at(position_.rows_given++))); }

double WindowPacker::share_given() const {
  if (order_.empty()) return 1;
  const int64_t left = first_piece_left().sample;
  const double begin = places_.front().share_before;
  const double end = left < std::ssize(places_) ? places_[left].share_before : places_.back().share_after;
  return std::lerp(begin, end, static_cast<double>(position_.rows_given) / static_cast<double>(order_.size()));
}

// A concatenated window leaves its last row, which may be short, to the next. Any other leaves nothing.
Piece WindowPacker::first_piece_left() const {
  return std::ssize(order_) < packing_.rows() ? packing_.row(packing_.rows() - 1).front() : Piece{std::ssize(samples_)};
}

void WindowPacker::drop_packed_samples() {
  const Piece rest = first_piece_left();
  samples_.erase(samples_.begin(), samples_.begin() + rest.sample);
  places_.erase(places_.begin(), places_.begin() + rest.sample);
  if (rest.begin > 0) samples_[0] = samples_[0].slice(rest.begin, samples_[0].size());
  position_.skipped_tokens = rest.begin + (rest.sample == 0 ? position_.skipped_tokens : 0);
  position_.rows_given = 0;
}

// Returns whether the window is full.
bool WindowPacker::gather() {
  const int64_t length = pass_.corpus.row_length();
  const int64_t wanted = pass_.corpus.config.packing ? window_rows(length) * length - length / 2 : 1;
  // KTO's examples borrow their mismatched answers within the window, also where nothing is packed.
  const int64_t fewest = rates_answers(pass_.corpus.config) ? window_rows(length) : 0;
  int64_t tokens = 0;
  for (const Sample& sample : samples_) tokens += sample.size();
  while (tokens < wanted || std::ssize(samples_) < fewest) {
    std::optional<KeptRecord> record = records_.next();
    if (!record) return false;
    for (Sample& sample : record->samples) {
      if (samples_.empty() && position_.skipped_tokens > 0) {
        sample = sample.slice(std::min(position_.skipped_tokens, sample.size() - 1), sample.size());
      }
      tokens += sample.size();
      samples_.push_back(std::move(sample));
      places_.push_back(record->place);
    }
  }
  return true;
}

void WindowPacker::pack_next_window() {
  const RunConfig& config = pass_.corpus.config;
  is_last_window_ = !gather();
  if (!places_.empty()) position_.window = places_.front().before;
  if (rates_answers(config)) add_mismatches(samples_, pass_.corpus.model.max_length);

  std::vector<int64_t> lengths;
  lengths.reserve(samples_.size());
  for (const Sample& sample : samples_) lengths.push_back(sample.size());
  if (concatenates(config)) {
    packing_ = pack_concatenated(lengths, pass_.corpus.row_length());
  } else {
    packing_ = config.packing ? pack_with_pictures(lengths, patches_of(samples_), pass_.corpus.row_length())
                              : pack_singly(lengths);
  }
  pictures_ = 0;
  for (const Sample& sample : samples_) pictures_ += digest_of_pictures(sample.pictures);

  const int64_t rows = packing_.rows() - (concatenates(config) && !is_last_window_ ? 1 : 0);
  if (config.dataset_shuffle) {
    order_ = random_permutation(random_bits(pass_.key(Pass::Shuffle::rows), position_.window.given), rows);
  } else {
    order_.resize(rows);
    std::iota(order_.begin(), order_.end(), 0);
  }
}

}  // namespace longhaul::data::stream
