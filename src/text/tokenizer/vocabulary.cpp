#include "text/tokenizer/vocabulary.hpp"

namespace longhaul::text::bpe {

Vocabulary::Vocabulary(Entries entries, const std::vector<AddedToken>& added) : entries_(std::move(entries)) {
  ids_.reserve(entries_.size());
  for (const auto& [token, id] : entries_) ids_[token] = id;

  // Hugging Face numbers added tokens as they come, whatever ids the files state.
  auto next_id = static_cast<int32_t>(ids_.size());
  for (AddedToken token : added) {
    if (token.content.empty()) continue;
    token.id = id(token.content).value_or(next_id);
    next_id = std::max(next_id, token.id + 1);
    const auto [entry, is_new] = added_index_.emplace(token.content, added_.size());
    if (is_new) added_.push_back(token);
    AddedToken& known = added_[entry->second];
    if (known.special) {  // adding a special token again changes only how it treats its neighbours
      token.special = true;
      token.normalized = known.normalized;
    }
    known = token;
  }

  const auto name = [&](int32_t id, const std::string& token) {
    if (static_cast<size_t>(id) >= tokens_.size()) tokens_.resize(static_cast<size_t>(id) + 1);
    tokens_[id] = &token;
  };
  for (const auto& [token, id] : entries_) name(id, token);
  for (const AddedToken& token : added_) name(token.id, token.content);
}

std::optional<int32_t> Vocabulary::model_id(std::string_view token) const {
  const auto entry = ids_.find(token);
  return entry != ids_.end() ? std::optional(entry->second) : std::nullopt;
}

std::optional<int32_t> Vocabulary::id(std::string_view token) const {
  const auto entry = added_index_.find(std::string(token));
  return entry != added_index_.end() ? added_[entry->second].id : model_id(token);
}

std::optional<std::string_view> Vocabulary::token(int32_t id) const {
  if (static_cast<size_t>(id) >= tokens_.size() || tokens_[id] == nullptr) return std::nullopt;
  return *tokens_[id];
}

bool Vocabulary::is_special(int32_t id) const {
  const auto entry = added_index_.find(std::string(token(id).value_or("")));
  return entry != added_index_.end() && added_[entry->second].special;
}

}  // namespace longhaul::text::bpe
