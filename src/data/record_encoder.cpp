#include "longhaul/data/record_encoder.hpp"

#include <algorithm>
#include <utility>

#include "longhaul/io/files.hpp"

namespace longhaul::data {
namespace {

bool starts_with(const std::vector<int32_t>& ids, const std::vector<int32_t>& prefix) {
  return ids.size() >= prefix.size() && std::equal(prefix.begin(), prefix.end(), ids.begin());
}

}  // namespace

std::optional<std::string> given_chat_template(const RunConfig& config) {
  const std::string& given = config.chat_template;
  if (given.empty()) return std::nullopt;
  if (given.find("{%") != std::string::npos || given.find("{{") != std::string::npos) return given;
  std::error_code ignored;
  if (std::filesystem::is_directory(given, ignored)) {
    std::optional<std::string> source = text::read_chat_template(given);
    if (!source) refuse("chat_template: the directory ", given, " holds no chat template");
    return source;
  }
  if (!std::filesystem::is_regular_file(given, ignored)) {
    refuse("chat_template: there is no file ", given, "; give a Jinja file, a model directory or the Jinja source");
  }
  std::string source = io::read_file(given);
  if (source.starts_with("\xEF\xBB\xBF")) source.erase(0, 3);
  return source;
}

RecordEncoder::TextParts::TextParts(const std::filesystem::path& directory)
    : tokenizer(directory), special(text::read_special_tokens(directory)) {
  if (!special.eos.empty()) eos = tokenizer.id_of(special.eos);
}

RecordEncoder::ChatParts::ChatParts(const TextParts& parts, std::string jinja,
                                    std::optional<std::string> jinja_for_tools)
    : source(std::move(jinja)),
      tool_use_source(std::move(jinja_for_tools)),
      encoder(parts.tokenizer, source, parts.special, tool_use_source) {}

RecordEncoder::RecordEncoder(const RunConfig& config, const ModelFacts& model)
    : model_(model),
      rules_{model.vocab_size, config.system, config.use_chat_template},
      given_template_(given_chat_template(config)) {}

const RecordEncoder::TextParts& RecordEncoder::text_parts() const {
  const std::scoped_lock lock(text_loading_);
  if (!text_parts_) text_parts_ = std::make_unique<TextParts>(model_.directory);
  return *text_parts_;
}

const RecordEncoder::ChatParts& RecordEncoder::chat_parts() const {
  const TextParts& parts = text_parts();
  const std::scoped_lock lock(chat_loading_);
  if (!chat_parts_) {
    std::optional<std::string> source = given_template_ ? given_template_ : text::read_chat_template(model_.directory);
    if (!source) {
      refuse("this record is a chat, but ", model_.directory.string(),
             " has no chat template, as is usual for a base model. Set chat_template to a Jinja file or to the "
             "directory of the model's instruct version, or set use_chat_template: false to train on plain text");
    }
    chat_parts_ = std::make_unique<ChatParts>(
        parts, std::move(*source), given_template_ ? std::nullopt : text::read_tool_use_template(model_.directory));
  }
  return *chat_parts_;
}

Sample RecordEncoder::encode_text(const PlainText& plain) const {
  const TextParts& parts = text_parts();
  if (!parts.eos) {
    refuse("plain text ends with the EOS token, but the tokenizer in ", model_.directory.string(),
           " names none; set eos_token in its tokenizer_config.json");
  }
  std::vector<int32_t> ids = parts.tokenizer.encode(plain.text).ids;
  const std::vector<int32_t>& prefix = parts.tokenizer.prefix_ids();
  if (!starts_with(ids, prefix)) ids.insert(ids.begin(), prefix.begin(), prefix.end());
  if (ids.empty() || ids.back() != *parts.eos) ids.push_back(*parts.eos);
  return {ids, ids};
}

Sample RecordEncoder::encode_chat(const Chat& chat) const {
  const ChatParts& parts = chat_parts();
  const std::string& source = !chat.tools.empty() && parts.tool_use_source ? *parts.tool_use_source : parts.source;
  for (const std::string& name : chat.needs) {
    if (source.find(name) != std::string::npos) continue;
    throw BadRecord(str("the chat template leaves out ", name), "set chat_template to one that renders the field");
  }
  text::EncodedChat encoded;
  try {
    encoded = parts.encoder.encode(chat.messages, chat.tools);
  } catch (const InputError& error) {
    throw BadRecord("rejected by the chat template", error.what());
  }
  if (encoded.ids.empty()) throw BadRecord("rejected by the chat template", "it renders nothing");
  Sample sample{encoded.ids, encoded.ids};
  for (int64_t at = 0; at < sample.size(); ++at) {
    if (encoded.message_of[at] < 0) sample.labels[at] = kNoLabel;
  }
  return sample;
}

EncodedRecord RecordEncoder::encode(std::string_view json) const {
  Record record = parse_record(json, rules_);
  if (Sample* sample = std::get_if<Sample>(&record)) return {std::move(*sample), RecordKind::tokens};

  const Chat* chat = std::get_if<Chat>(&record);
  Sample sample = chat != nullptr ? encode_chat(*chat) : encode_text(std::get<PlainText>(record));
  check_token(std::ranges::max(sample.tokens), "the tokenized text", model_.vocab_size);
  sample.labels.front() = kNoLabel;
  if (sample.targets() == 0) {
    throw BadRecord("no target", chat != nullptr ? "it has no assistant message" : "the text is a single token");
  }
  return {std::move(sample), chat != nullptr ? RecordKind::chat : RecordKind::text};
}

std::optional<int32_t> RecordEncoder::stop_token(RecordKind kind) const {
  if (kind == RecordKind::chat) return chat_parts().encoder.end_of_turn();
  return kind == RecordKind::text ? text_parts().eos : std::nullopt;
}

}  // namespace longhaul::data
