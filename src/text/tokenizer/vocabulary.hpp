#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

namespace longhaul::text::bpe {

struct AddedToken {
  std::string content;
  bool special = false, normalized = false, single_word = false, lstrip = false, rstrip = false;
  int32_t id = 0;
};

// The model's tokens, and those added on top of them.
class Vocabulary {
 public:
  using Entries = std::vector<std::pair<std::string, int32_t>>;

  Vocabulary(Entries entries, const std::vector<AddedToken>& added);
  Vocabulary(const Vocabulary&) = delete;
  Vocabulary& operator=(const Vocabulary&) = delete;

  const Entries& entries() const { return entries_; }
  const std::vector<AddedToken>& added() const { return added_; }
  int32_t size() const { return static_cast<int32_t>(tokens_.size()); }

  std::optional<int32_t> model_id(std::string_view token) const;  // without the added tokens
  std::optional<int32_t> id(std::string_view token) const;
  std::optional<std::string_view> token(int32_t id) const;
  bool is_special(int32_t id) const;

 private:
  Entries entries_;
  std::unordered_map<std::string_view, int32_t> ids_;
  std::vector<const std::string*> tokens_;  // by id; null in a gap
  std::vector<AddedToken> added_;
  std::unordered_map<std::string, size_t> added_index_;
};

}  // namespace longhaul::text::bpe
