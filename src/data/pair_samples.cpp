#include "longhaul/data/pair_samples.hpp"

#include <algorithm>
#include <utility>

#include "data/pictures/tokens.hpp"

namespace longhaul::data {
namespace {

int64_t first_target(const Sample& sample) {
  return std::ranges::find_if(sample.labels, [](int32_t label) { return label != kNoLabel; }) - sample.labels.begin();
}

// Unlike a slice, this keeps the label at `begin`.
void append_tokens(Sample& to, const Sample& from, int64_t begin, int64_t end) {
  for (Picture& picture : pictures_within(from.pictures, begin, end, to.size())) {
    to.pictures.push_back(std::move(picture));
  }
  if (!to.weights.empty() || !from.weights.empty()) {
    to.weights.resize(to.size(), 1);
    for (int64_t at = begin; at < end; ++at) to.weights.push_back(from.weights.empty() ? 1 : from.weights[at]);
  }
  to.tokens.insert(to.tokens.end(), from.tokens.begin() + begin, from.tokens.begin() + end);
  to.labels.insert(to.labels.end(), from.labels.begin() + begin, from.labels.begin() + end);
}

bool have_one_prompt(const Sample& one, const Sample& other) {
  const int64_t length = first_target(one);
  return length == first_target(other) && common_prefix(one, other) >= length;
}

// For each example, the one whose answer it gets.
std::vector<int64_t> lenders_of(const std::vector<Sample>& examples) {
  const int64_t count = std::ssize(examples);
  const auto before = [&](int64_t at) { return (at + count - 1) % count; };
  std::vector<int64_t> lenders(count);
  std::vector<bool> repeats(count);
  for (int64_t at = 0; at < count; ++at) {
    lenders[at] = before(at);
    repeats[at] = have_one_prompt(examples[at], examples[before(at)]);
  }
  const int64_t start = std::find(repeats.begin(), repeats.end(), false) - repeats.begin();
  if (start == count) return lenders;  // there is only one prompt
  for (int64_t step = 1; step < count; ++step) {
    if (const int64_t at = (start + step) % count; repeats[at]) lenders[at] = lenders[before(at)];
  }
  return lenders;
}

}  // namespace

int64_t common_prefix(const Sample& one, const Sample& other) {
  int64_t length = std::ranges::mismatch(one.tokens, other.tokens).in1 - one.tokens.begin();
  const auto show_the_same = [](const Picture& left, const Picture& right) {
    return digest_of_pictures({&left, 1}) == digest_of_pictures({&right, 1});
  };
  const auto [own, others] = std::ranges::mismatch(one.pictures, other.pictures, show_the_same);
  if (own != one.pictures.end()) length = std::min<int64_t>(length, own->begin);
  if (others != other.pictures.end()) length = std::min<int64_t>(length, others->begin);
  return length;
}

Sample make_pair_sample(Sample first, const Sample& second, bool desirable) {
  const int64_t shared = std::clamp<int64_t>(first_target(second) - 1, 0, common_prefix(first, second));
  first.pair =
      Pair{.shared = static_cast<int32_t>(pictures::cut_before(second, shared)), .desirable = desirable ? 1 : 0};
  first.second = first.size();
  append_tokens(first, second, 0, second.size());
  return first;
}

bool are_alike(const Sample& one, const Sample& other) {
  return one.size() == other.size() && common_prefix(one, other) == one.size();
}

std::optional<Sample> cut_pair(const Sample& pair, int64_t limit, bool from_left) {
  std::vector<Sample> sides = pair.sequences();
  const int64_t excess = std::max<int64_t>(0, pair.longest_sequence() - limit);
  for (Sample& side : sides) {
    const int64_t own_excess = std::max<int64_t>(0, side.size() - limit);
    const int64_t begin = from_left ? pictures::cut_after(side, excess <= pair.pair->shared ? excess : own_excess) : 0;
    const int64_t end = from_left ? side.size() : pictures::cut_before(side, side.size() - own_excess);
    if (begin >= end) return std::nullopt;
    side = side.slice(begin, end);
    if (side.targets() == 0) return std::nullopt;
  }
  sides.resize(2);
  if (are_alike(sides[0], sides[1])) return std::nullopt;
  return make_pair_sample(std::move(sides[0]), sides[1], pair.pair->desirable != 0);
}

void add_mismatches(std::vector<Sample>& examples, int64_t max_length) {
  const std::vector<int64_t> lenders = lenders_of(examples);
  for (size_t at = 0; at < examples.size(); ++at) {
    Sample& example = examples[at];
    const Sample& lender = examples[lenders[at]];
    const int64_t prompt = first_target(example), answer = first_target(lender);
    Sample mismatch;
    append_tokens(mismatch, example, 0, prompt);
    append_tokens(mismatch, lender, answer,
                  pictures::cut_before(lender, std::min(lender.second, answer + max_length - prompt)));
    const bool desirable = example.pair->desirable != 0;
    example = make_pair_sample(std::move(example), mismatch, desirable);
  }
}

}  // namespace longhaul::data
