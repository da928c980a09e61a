#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "longhaul/data/dataset.hpp"
#include "longhaul/data/record.hpp"
#include "longhaul/text/chat_encoder.hpp"
#include "longhaul/text/tokenizer.hpp"

namespace longhaul::data {

namespace pictures {
class FileList;
class Reader;
struct Examined;
}  // namespace pictures

enum class RecordKind { tokens, text, chat };

struct EncodedRecord {
  std::vector<Sample> samples;  // a chat has several where no one text can train all its answers
  RecordKind kind{};
  std::vector<Remark> remarks;
  std::vector<int32_t> stops;  // the tokens that end its answers
};

// The Jinja source that the key `chat_template` gives: a file, a model, a built-in template's name, or the source
// itself. Nothing if the key is not set.
std::optional<std::string> given_chat_template(const RunConfig& config);

// From a record's JSON to its tokens and labels, at any length. The tokenizer and the template are loaded when the
// first record needs them, so pre-tokenized data needs neither. Any number of threads may share one.
class RecordEncoder {
 public:
  // The pictures' files that it looks for join `list`, if there is one, which must outlive it.
  RecordEncoder(const RunConfig& config, const ModelFacts& model, pictures::FileList* list = nullptr);

  EncodedRecord encode(const RawRecord& raw) const;  // throws as parse_record does

  // Its two halves.
  Record parse(const RawRecord& raw) const { return parse_record(raw, rules_); }
  EncodedRecord encode(Record record) const;

  // What the model is given to continue: a user's turn and the start of the answer, or with use_chat_template: false,
  // the text itself. The pictures stand where a record's `images` would. It has no labels.
  Sample encode_prompt(const std::string& prompt, const std::vector<std::string>& images = {}) const;
  Sample encode_prompt(const Chat& chat) const;
  Sample encode_text_prompt(std::string_view text) const;

  // A chat stays one, though use_chat_template: false makes text of it.
  Record parse_with_roles(const RawRecord& raw) const;
  RecordKind kind_of_chats() const { return rules_.use_chat_template ? RecordKind::chat : RecordKind::text; }

  const text::Tokenizer& tokenizer() const { return text_parts().tokenizer; }

  // The tokens that end a text, or an answer without calls; the usual one first.
  std::vector<int32_t> stop_tokens(RecordKind kind) const;
  const std::string& chat_template() const { return chat_parts().source; }

 private:
  struct TextParts {
    explicit TextParts(const ModelFacts& model);
    text::Tokenizer tokenizer;
    text::SpecialTokens special;
    std::optional<int32_t> eos;
  };
  struct ChatParts {
    ChatParts(const TextParts& parts, std::string jinja, std::optional<std::string> jinja_for_tools);
    std::string source;
    std::optional<std::string> tool_use_source;
    text::ChatEncoder encoder;
    std::vector<Remark> remarks;  // on every chat
    std::string tools_fault;      // why no chat may have tools, if so
  };

  const TextParts& text_parts() const;
  const ChatParts& chat_parts() const;
  std::string template_source(const TextParts& parts) const;
  Sample as_prompt(Sample sample) const;
  EncodedRecord encode_text(PlainText plain) const;
  EncodedRecord encode_chat(Chat chat) const;
  std::vector<pictures::Examined> examine(const std::vector<GivenPicture>& given) const;
  std::vector<pictures::Examined> examine_pictures_of(const Chat& chat) const;

  ModelFacts model_;
  RecordRules rules_;
  std::string loss_scale_, agent_template_;
  std::optional<std::string> given_template_;
  std::shared_ptr<const pictures::Reader> picture_reader_;
  pictures::FileList* picture_list_;

  mutable std::mutex text_loading_, chat_loading_;
  mutable std::unique_ptr<const TextParts> text_parts_;
  mutable std::unique_ptr<const ChatParts> chat_parts_;
};

}  // namespace longhaul::data
