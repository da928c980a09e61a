#include "text/tokenizer/added_tokens.hpp"

#include <algorithm>
#include <array>

#include "text/tokenizer/pattern.hpp"

namespace longhaul::text::bpe {
namespace {

class Trie {
 public:
  explicit Trie(std::vector<AddedToken> tokens) : tokens_(std::move(tokens)) {
    for (size_t index = 0; index < tokens_.size(); ++index) {
      size_t node = 0;
      for (const char byte : tokens_[index].content) {
        if (node == 0) starts_[static_cast<unsigned char>(byte)] = true;
        node = edges_.emplace(edge(node, byte), edges_.size() + 1).first->second;
      }
      ending_at_.resize(edges_.size() + 1);
      if (!ending_at_[node]) ending_at_[node] = index;
    }
  }

  const AddedToken* longest_at(std::string_view text, size_t at) const {
    if (!starts_[static_cast<unsigned char>(text[at])]) return nullptr;
    const AddedToken* longest = nullptr;
    for (size_t node = 0; at < text.size(); ++at) {
      const auto step = edges_.find(edge(node, text[at]));
      if (step == edges_.end()) break;
      node = step->second;
      if (ending_at_[node]) longest = &tokens_[*ending_at_[node]];
    }
    return longest;
  }

 private:
  static size_t edge(size_t node, char byte) { return node << 8U | static_cast<unsigned char>(byte); }

  std::vector<AddedToken> tokens_;
  std::array<bool, 256> starts_{};
  std::unordered_map<size_t, size_t> edges_;
  std::vector<std::optional<size_t>> ending_at_;  // by node, the index of a token
};

bool stands_alone(std::string_view text, size_t begin, size_t end) {
  static const Pattern word = Pattern::pcre(R"([\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\p{Join_Control}])");
  const auto is_word = [](Character character) { return word.find(to_utf8(character.code), 0).has_value(); };
  return (begin == 0 || !is_word(character_before(text, begin))) &&
         (end == text.size() || !is_word(character_at(text, end)));
}

bool stays_text(Span token, const Encoding& out) {
  const auto found = std::ranges::lower_bound(out.as_text, token.begin);
  return found != out.as_text.end() && *found < token.end;
}

}  // namespace

Stage extract_added(std::vector<AddedToken> tokens, bool split_special, Stage next) {
  if (tokens.empty()) return next;
  return [trie = Trie(std::move(tokens)), split_special, next = std::move(next)](const Piece& piece, Encoding& out) {
    const std::string_view text = piece.text;
    size_t done = 0;
    for (size_t at = 0; at < text.size();) {
      const AddedToken* token = trie.longest_at(text, at);
      size_t begin = at;
      at += token != nullptr ? token->content.size() : 1;
      if (token == nullptr || (split_special && token->special) || stays_text(piece.origin(begin, at), out)) continue;
      if (token->single_word && !stands_alone(text, begin, at)) continue;
      if (token->lstrip) begin = skip_spaces_back(text, begin, done);
      if (begin > done) next(piece.slice(done, begin), out);
      done = token->rstrip ? skip_spaces(text, at) : at;
      emit(token->id, piece.origin(begin, done), out);
    }
    hand_on(next, piece.slice(done, text.size()), out);
  };
}

}  // namespace longhaul::text::bpe
