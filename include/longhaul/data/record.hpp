#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <variant>

#include "longhaul/base/error.hpp"
#include "longhaul/data/sample.hpp"

namespace longhaul::data {

// A fault of one record, which the dataset can do without. Any other InputError refuses the whole dataset.
class BadRecord : public InputError {
 public:
  // Records are counted by `reason`, so it holds nothing that is particular to one; `detail` does.
  BadRecord(std::string reason, const std::string& detail) : InputError(detail), reason_(std::move(reason)) {}
  const std::string& reason() const { return reason_; }

 private:
  std::string reason_;
};

struct PlainText {
  std::string text;
};

// A conversation as apply_chat_template takes it.
struct Chat {
  std::string messages, tools;  // JSON arrays; `tools` is empty text where there are none
  std::set<std::string> needs;  // what it holds beyond roles and contents, by the names that templates use
};

using Record = std::variant<Sample, PlainText, Chat>;

struct RecordRules {
  int64_t vocab_size = 0;
  std::optional<std::string> system;  // for chats that bring none
  bool use_chat_template = true;      // if not, a chat becomes the plain text of its messages
};

// Tells the record's kind from its fields. Throws BadRecord, or InputError for what must not pass unnoticed: a token
// outside the vocabulary, or a field that would change the training and is not supported.
Record parse_record(std::string_view json, const RecordRules& rules);

// Refuses an id that the model has no embedding for.
void check_token(double id, std::string_view field, int64_t vocab_size);

}  // namespace longhaul::data
