#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "longhaul/base/error.hpp"
#include "longhaul/data/record_reader.hpp"
#include "longhaul/data/sample.hpp"
#include "longhaul/text/chat_encoder.hpp"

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

// A record that is dropped because its author masked all of it, which does not count against max_dropped_share.
class MaskedRecord : public BadRecord {
 public:
  using BadRecord::BadRecord;
};

// Something in a kept record that its author may not expect. Remarks are counted by reason, as BadRecords are.
struct Remark {
  std::string reason, detail;
};

struct PlainText {
  std::string text;
  std::vector<Remark> remarks;
};

// A record's own word on whether something is trained, and with what weight.
struct Mark {
  std::optional<bool> trained;
  std::optional<float> weight;

  bool masks() const { return trained == false || weight == 0.0F; }
  bool operator==(const Mark&) const = default;
};

// The bytes [begin, end) of a message's content or reasoning. Their mark replaces the message's.
struct MarkedPart {
  bool of_reasoning = false;
  size_t begin = 0, end = 0;
  Mark mark;
};

// What decides whether a message is trained, besides the key `loss_scale`.
struct MessageLoss {
  std::string role;
  Mark mark;
  std::vector<MarkedPart> parts;
  bool in_prompt = false;  // of a prompt and a completion that are lists of messages

  bool is_answer() const { return role == "assistant"; }
};

// A picture as a record gives it.
struct GivenPicture {
  std::string path;  // as it is written
  SharedBytes held;  // or the picture itself
  std::filesystem::path data_file;
  int64_t line = 0;
};

struct Chat {
  text::ChatRequest request;
  std::set<std::string> needs;      // what it holds beyond roles and contents, by the names that templates use
  std::vector<MessageLoss> losses;  // one a message
  std::vector<Remark> remarks;
  std::vector<GivenPicture> pictures;  // one for each of the request's
};

struct TokensWithPictures {
  Sample sample;
  std::vector<GivenPicture> pictures;
};

using Record = std::variant<Sample, PlainText, Chat, TokensWithPictures>;

struct RecordRules {
  int64_t vocab_size = 0;
  std::optional<std::string> system;  // for chats that bring none
  bool use_chat_template = true;      // if not, a chat becomes the plain text of its messages
  text::ChatRequest::Part variables;  // for the template; a record's own override them
  bool takes_pictures = false;
  std::string lack_of_tower = "the model has no tower";  // if not, why
};

// Tells the record's kind from its fields. Throws BadRecord, or InputError for what must not pass unnoticed: a token
// outside the vocabulary, or a field that would change the training and is not supported.
Record parse_record(const RawRecord& raw, const RecordRules& rules);

// The chat as the strictest templates want it, such as Mistral's: each tool under `function`, and each call and its
// result tied by its name and an id of nine letters or digits. Nothing for a chat without tools or calls.
std::optional<text::ChatRequest> with_strict_tools(const Chat& chat);

// The key `chat_template_kwargs`, which is a JSON object or empty.
text::ChatRequest::Part template_variables(const std::string& json);

// Refuses an id that the model has no embedding for.
void check_token(double id, std::string_view field, int64_t vocab_size);

}  // namespace longhaul::data
