#include "text/tokenizer/merger.hpp"

#include <atomic>
#include <bit>

#include "longhaul/base/error.hpp"
#include "longhaul/base/random.hpp"

#include "text/tokenizer/unicode.hpp"

namespace longhaul::text::bpe {
namespace {

constexpr std::string_view space_mark = "\u2581";

// A short word and its tokens, in one cache line.
struct alignas(64) CachedWord {
  static constexpr size_t max_size = 22, max_tokens = 6;

  uint32_t owner = 0;
  uint8_t size = 0, count = 0;
  std::array<char, max_size> word{};
  std::array<uint8_t, max_tokens> begins{}, ends{};
  std::array<int32_t, max_tokens> ids{};
};

// Each thread has its own cache, in which a word overwrites whatever held its place.
CachedWord& cache_place(std::string_view word) {
  constexpr size_t places = 1U << 15U;
  thread_local std::vector<CachedWord> cache(places);
  return cache[std::hash<std::string_view>()(word) % places];
}

uint32_t next_serial() {
  static std::atomic<uint32_t> count = 0;
  return ++count;
}

std::string fallback_token(size_t byte) {
  constexpr std::string_view digits = "0123456789ABCDEF";
  return {'<', '0', 'x', digits[byte / 16], digits[byte % 16], '>'};
}

// Gives back the memory that one huge word took.
template <class Item>
void reset(std::vector<Item>& scratch) {
  scratch.clear();
  if (scratch.capacity() > 1U << 16U) scratch.shrink_to_fit();
}

}  // namespace

Merger::Merger(const Vocabulary& vocabulary, const Merges& merges, MergeOptions options)
    : vocabulary_(vocabulary),
      options_(std::move(options)),
      serial_(next_serial()),
      rules_(std::bit_ceil(2 * merges.size() + 1)) {
  const auto known = [&](const std::string& token) {
    const std::optional<int32_t> id = vocabulary.model_id(token);
    if (!id) refuse("the model needs the token '", token, "', which is not in its vocab");
    return *id;
  };
  if (options_.unknown) unknown_ = known(*options_.unknown);
  for (size_t byte = 0; byte < byte_ids_.size(); ++byte) {
    byte_ids_[byte] =
        vocabulary.model_id(options_.byte_level ? byte_letter(byte) : fallback_token(byte)).value_or(none);
  }
  for (const auto& [token, id] : vocabulary.entries()) longest_token_ = std::max(longest_token_, token.size());

  // SentencePiece models take a whole text as one word. Where no merge joins a word to the space after it, cutting
  // there changes nothing, and lets the cache work.
  cut_at_spaces_ = !options_.byte_level && !options_.ignore_merges && vocabulary.model_id(space_mark);
  for (const auto& [left, right] : merges) {
    const Rule rule{known(left), known(right), static_cast<int32_t>(merged_by_rank_.size()), known(left + right)};
    rules_[slot(rule.left, rule.right)] = rule;
    merged_by_rank_.push_back(rule.merged);
    if (!right.starts_with(space_mark) || left.ends_with(space_mark)) continue;
    // Gemma has one such merge, of ">" and " </". A token that stands for other text could follow any byte.
    if (!options_.unknown || left.empty() || left.ends_with(*options_.unknown) ||
        left.find("<0x") != std::string::npos) {
      cut_at_spaces_ = false;
    } else {
      may_join_space_[static_cast<unsigned char>(left.back())] = true;
    }
  }
}

// Where the pair's rule is, or else an empty slot.
size_t Merger::slot(int32_t left, int32_t right) const {
  const size_t mask = rules_.size() - 1;
  size_t at = scramble(static_cast<uint64_t>(left) << 32U | static_cast<uint32_t>(right)) & mask;
  while (rules_[at].left != none && (rules_[at].left != left || rules_[at].right != right)) at = (at + 1) & mask;
  return at;
}

void Merger::encode(const Piece& piece, Encoding& out) const {
  const std::string_view text = piece.text;
  size_t begin = 0;
  if (cut_at_spaces_) {
    for (size_t at = text.find(space_mark, 1); at != std::string_view::npos; at = text.find(space_mark, at + 1)) {
      const std::string_view before = text.substr(0, at);
      if (before.ends_with(space_mark) || may_join_space_[static_cast<unsigned char>(before.back())]) continue;
      encode_word(piece.slice(begin, at), out);
      begin = at;
    }
  }
  encode_word(piece.slice(begin, text.size()), out);
}

void Merger::encode_word(const Piece& word, Encoding& out) const {
  CachedWord* cached = word.text.size() <= CachedWord::max_size ? &cache_place(word.text) : nullptr;
  if (cached != nullptr && cached->owner == serial_ &&
      std::string_view(cached->word.data(), cached->size) == word.text) {
    for (size_t index = 0; index < cached->count; ++index) {
      emit(cached->ids[index], word.origin(cached->begins[index], cached->ends[index]), out);
    }
    return;
  }

  thread_local std::vector<Symbol> symbols;
  symbols.clear();
  if (!options_.ignore_merges || !take_whole(word.text, symbols)) {
    spell(word.text, symbols);
    merge(symbols);
  }
  for (const Symbol& symbol : symbols) emit(symbol.id, word.origin(symbol.span.begin, symbol.span.end), out);

  if (cached != nullptr && symbols.size() <= CachedWord::max_tokens) {
    *cached = {serial_, static_cast<uint8_t>(word.text.size()), static_cast<uint8_t>(symbols.size())};
    word.text.copy(cached->word.data(), cached->word.size());
    for (size_t index = 0; index < symbols.size(); ++index) {
      cached->ids[index] = symbols[index].id;
      cached->begins[index] = symbols[index].span.begin;
      cached->ends[index] = symbols[index].span.end;
    }
  }
  reset(symbols);
}

bool Merger::take_whole(std::string_view word, std::vector<Symbol>& symbols) const {
  if (word.size() > longest_token_) return false;
  thread_local std::string letters;
  letters.clear();
  if (options_.byte_level) {
    for (const char byte : word) letters += byte_letter(byte);
  }
  const std::optional<int32_t> id = vocabulary_.model_id(options_.byte_level ? letters : word);
  if (id) symbols.push_back({*id, {0, static_cast<uint32_t>(word.size())}});
  return id.has_value();
}

// A symbol for each byte or character. One that the model cannot express, even as unknown, is left out.
void Merger::spell(std::string_view word, std::vector<Symbol>& symbols) const {
  const auto byte_id = [&](char byte) { return byte_ids_[static_cast<unsigned char>(byte)]; };
  symbols.reserve(word.size());  // growing would take up to three times the room for a huge word
  std::optional<Span> unknown;
  const auto flush_unknown = [&] {
    if (unknown) symbols.push_back({unknown_, *unknown});
    unknown.reset();
  };
  for (uint32_t begin = 0, end = 0; begin < word.size(); begin = end) {
    end += options_.byte_level ? 1 : character_at(word, begin).size;
    const std::string_view unit = word.substr(begin, end - begin);
    const int32_t id = options_.byte_level ? byte_id(unit[0]) : vocabulary_.model_id(unit).value_or(none);
    if (id != none) {
      flush_unknown();
      symbols.push_back({id, {begin, end}});
    } else if (options_.byte_fallback && std::ranges::all_of(unit, [&](char byte) { return byte_id(byte) != none; })) {
      for (uint32_t at = begin; at < end; ++at) symbols.push_back({byte_id(word[at]), {at, at + 1}});
    } else if (unknown_ != none) {
      if (!options_.fuse_unknown) flush_unknown();
      unknown = Span{unknown ? unknown->begin : begin, end};
    }
  }
  flush_unknown();
}

// Merges the pair of lowest rank, leftmost first, until none is left. The symbols form a linked list, and the pairs
// wait in a heap, from which those that an earlier merge broke up are dropped as they surface.
void Merger::merge(std::vector<Symbol>& symbols) const {
  thread_local std::vector<uint64_t> heap;  // the rank above the position of the left symbol
  heap.clear();
  const auto rule_at = [&](int32_t left) -> const Rule* {
    if (left == none || symbols[left].id == none || symbols[left].next == none) return nullptr;
    const Rule& rule = rules_[slot(symbols[left].id, symbols[symbols[left].next].id)];
    return rule.left != none ? &rule : nullptr;
  };
  const auto offer = [&](int32_t left) {
    if (const Rule* rule = rule_at(left)) {
      heap.push_back(static_cast<uint64_t>(rule->rank) << 32U | static_cast<uint32_t>(left));
      std::push_heap(heap.begin(), heap.end(), std::greater<>());
    }
  };
  const auto count = static_cast<int32_t>(symbols.size());
  for (int32_t at = 0; at < count; ++at) {
    symbols[at].previous = at - 1;
    symbols[at].next = at + 1 < count ? at + 1 : none;
    offer(at);
  }
  while (!heap.empty()) {
    std::pop_heap(heap.begin(), heap.end(), std::greater<>());
    const auto at = static_cast<int32_t>(heap.back());
    const int32_t merged = merged_by_rank_[heap.back() >> 32U];
    heap.pop_back();
    if (const Rule* rule = rule_at(at); rule == nullptr || rule->merged != merged) continue;
    Symbol& left = symbols[at];
    Symbol& right = symbols[left.next];
    left = {merged, {left.span.begin, right.span.end}, left.previous, right.next};
    right.id = none;
    if (left.next != none) symbols[left.next].previous = at;
    offer(left.previous);
    offer(at);
  }
  std::erase_if(symbols, [](const Symbol& symbol) { return symbol.id == none; });
  reset(heap);
}

}  // namespace longhaul::text::bpe
