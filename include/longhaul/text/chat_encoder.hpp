#pragma once

#include <nlohmann/json_fwd.hpp>

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "longhaul/base/error.hpp"
#include "longhaul/text/tokenizer.hpp"

namespace longhaul::text {

// The named special tokens of a model directory, as text; empty where it has none.
struct SpecialTokens {
  std::string bos, eos, pad, unk;
  std::string picture, framed_picture;  // the token that stands for a picture; and it with the markers around it
};
SpecialTokens read_special_tokens(const std::filesystem::path& model_directory);

// The model's own chat template, wherever its directory keeps it.
std::optional<std::string> read_chat_template(const std::filesystem::path& model_directory);
// The second template that a few models have, for conversations with tools.
std::optional<std::string> read_tool_use_template(const std::filesystem::path& model_directory);

// The bytes [begin, end) of a message's `content` or `reasoning_content`.
struct Excerpt {
  int32_t message = 0;
  bool of_reasoning = false;
  size_t begin = 0, end = 0;
};

// A conversation as apply_chat_template takes it, with reasoning in `reasoning_content` or in <think> tags. A binary
// value stands for an integer beyond 64 bits, and holds its digits.
struct ChatRequest {
  using Part = std::shared_ptr<const nlohmann::ordered_json>;

  Part messages, tools, variables;  // two lists and an object; the last two may be null
  std::vector<Excerpt> pictures;    // in order, the bytes of content that each replaces, which may be none
};

// The tokens [begin, end), and the index of the message or the excerpt that they belong to.
struct TokenSpan {
  size_t begin = 0, end = 0;
  int32_t owner = 0;
};

// One sample: a conversation, or its start up to some answer.
struct EncodedChat {
  std::vector<int32_t> ids;
  bool is_whole = false;
  std::vector<TokenSpan> answers;        // to train here: from the end of the header through the stop token
  std::vector<TokenSpan> given_answers;  // that are only context here
  std::vector<TokenSpan> other_texts;    // of the system, the user and the tools
  std::vector<TokenSpan> excerpts;
  std::vector<TokenSpan> empty_thoughts, added_thoughts;  // that start an answer: its own, and the template's
  std::vector<int32_t> stops;                             // the tokens that end `answers`
};

// A part of a conversation that the template has no place for.
class LeftOut : public InputError {
 public:
  LeftOut(std::string part, const std::string& detail) : InputError(detail), part_(std::move(part)) {}
  const std::string& part() const { return part_; }  // its kind, such as "reasoning"

 private:
  std::string part_;
};

// Renders a conversation with a Jinja chat template and finds the assistant's tokens in it.
// Const methods may run on many threads at once. A conversation that the template rejects is an InputError.
class ChatEncoder {
 public:
  // `tokenizer` must outlive the encoder. Refuses a template that does not parse.
  ChatEncoder(const Tokenizer& tokenizer, const std::string& template_source, const SpecialTokens& special,
              const std::optional<std::string>& tool_use_source = std::nullopt);
  ~ChatEncoder();

  // As apply_chat_template: the conversation goes to the template as it is.
  std::string render(const ChatRequest& chat, bool add_generation_prompt) const;

  // Samples that train each `wanted` message once and in full, after all that precedes it, or else LeftOut. A picture
  // is one token in them.
  std::vector<EncodedChat> encode(const ChatRequest& chat, const std::vector<bool>& wanted,
                                  std::span<const Excerpt> excerpts = {}) const;
  std::vector<int32_t> encode_prompt(const ChatRequest& chat) const;

  // Whether the template finds a result's call by its id, without writing the id.
  bool matches_results_by_id(const ChatRequest& chat) const;
  // Whether the template ends an answer with a token. If not, EOS does.
  bool closes_turns(const ChatRequest& chat) const;

  // The tokens that end an answer without calls, the usual one first.
  std::vector<int32_t> stop_tokens(const ChatRequest::Part& variables = {}) const;

 private:
  struct Parts;
  std::unique_ptr<const Parts> parts_;
};

}  // namespace longhaul::text
