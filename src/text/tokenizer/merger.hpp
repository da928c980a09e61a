#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "text/tokenizer/piece.hpp"
#include "text/tokenizer/vocabulary.hpp"

namespace longhaul::text::bpe {

using Merges = std::vector<std::pair<std::string, std::string>>;  // in the order in which they apply

struct MergeOptions {
  bool byte_level = false;     // words start as bytes, not as characters
  bool byte_fallback = false;  // a character that is not a token is spelt <0xNN>
  bool fuse_unknown = false;
  bool ignore_merges = false;  // a word that is a token stays whole
  std::optional<std::string> unknown;
};

// Byte-pair encoding: the last stage, which turns a word into tokens.
class Merger {
 public:
  Merger(const Vocabulary& vocabulary, const Merges& merges, MergeOptions options);

  void encode(const Piece& piece, Encoding& out) const;

 private:
  static constexpr int32_t none = -1;

  struct Symbol {
    int32_t id = none;
    Span span;  // in the word
    int32_t previous = none, next = none;
  };
  struct Rule {
    int32_t left = none, right = none, rank = 0, merged = none;
  };

  size_t slot(int32_t left, int32_t right) const;
  void encode_word(const Piece& word, Encoding& out) const;
  bool take_whole(std::string_view word, std::vector<Symbol>& symbols) const;
  void spell(std::string_view word, std::vector<Symbol>& symbols) const;
  void merge(std::vector<Symbol>& symbols) const;

  const Vocabulary& vocabulary_;
  MergeOptions options_;
  uint32_t serial_;  // tells this merger's entries in a thread's cache from another's
  int32_t unknown_ = none;
  std::array<int32_t, 256> byte_ids_{};
  std::vector<Rule> rules_;  // an open-addressed table, a power of two in size
  std::vector<int32_t> merged_by_rank_;
  size_t longest_token_ = 0;
  bool cut_at_spaces_ = false;
  std::array<bool, 256> may_join_space_{};  // by the last byte of the text before the space
};

}  // namespace longhaul::text::bpe
