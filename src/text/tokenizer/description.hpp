#pragma once

#include <filesystem>
#include <vector>

#include "base/json.hpp"
#include "text/tokenizer/merger.hpp"
#include "text/tokenizer/vocabulary.hpp"

namespace longhaul::text::bpe {

// A tokenizer as its files describe it.
struct Description {
  Json json;  // tokenizer.json, less the vocab and the merges
  Vocabulary::Entries entries;
  Merges merges;
  std::vector<AddedToken> added;  // in the order of adding; a token may come again with other flags
  bool split_special = false;
};

Description read_tokenizer_json(const std::filesystem::path& file);

// transformers' AutoTokenizer rebuilds parts of a tokenizer from its class, and adds tokens from the other files.
void apply_transformers_rules(const std::filesystem::path& directory, Description& description);

// The member, or null if there is none.
const Json& member(const Json& object, const char* key);

// A normalizer, pre-tokenizer, post-processor or decoder as a flat list; a Sequence has its steps under `key`.
std::vector<Json> steps_of(const Json& part, const char* key);

bool is_byte_level(const Description& description);

}  // namespace longhaul::text::bpe
