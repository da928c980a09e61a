#include "longhaul/data/record_encoder.hpp"

#include <algorithm>
#include <utility>

#include "longhaul/io/hub_cache.hpp"
#include "longhaul/text/built_in_templates.hpp"

#include "base/json.hpp"
#include "base/paths.hpp"
#include "data/targets.hpp"

namespace longhaul::data {
namespace {

// With one BOS, whether or not the text brings its own.
std::vector<int32_t> encode_with_prefix(const text::Tokenizer& tokenizer, std::string_view text) {
  std::vector<int32_t> ids = tokenizer.encode(text).ids;
  const std::vector<int32_t>& prefix = tokenizer.prefix_ids();
  if (ids.size() < prefix.size() || !std::equal(prefix.begin(), prefix.end(), ids.begin())) {
    ids.insert(ids.begin(), prefix.begin(), prefix.end());
  }
  return ids;
}

std::string template_of_model(const std::filesystem::path& directory) {
  std::optional<std::string> source = text::read_chat_template(directory);
  if (!source) refuse("chat_template: the directory ", directory.string(), " holds no chat template");
  return std::move(*source);
}

[[noreturn]] void reject_left_out(const std::string& name) {
  throw BadRecord("the chat template leaves out " + name,
                  "set chat_template to one that renders the field, as the built-in chatml, llama3 and plain do");
}

// A chat goes to the template as it was written, and in a stricter form only if the template will not have it so.
text::EncodedChat apply_template(const text::ChatEncoder& encoder, const Chat& chat) {
  try {
    try {
      return encoder.encode(chat.messages, chat.tools);
    } catch (const InputError&) {
      const std::optional<Chat> strict = with_strict_tools(chat);
      if (!strict) throw;
      return encoder.encode(strict->messages, strict->tools);
    }
  } catch (const InputError& error) {
    throw BadRecord("rejected by the chat template", error.what());
  }
}

}  // namespace

std::optional<std::string> given_chat_template(const RunConfig& config) {
  const std::string& given = config.chat_template;
  if (given.empty()) return std::nullopt;
  if (given.find("{%") != std::string::npos || given.find("{{") != std::string::npos) return given;
  if (std::filesystem::is_regular_file(examine_path(given))) {
    std::string source = read_input(given);
    if (source.starts_with("\xEF\xBB\xBF")) source.erase(0, 3);
    return source;
  }
  const bool is_directory = std::filesystem::is_directory(examine_path(given));
  std::vector<std::string> names;
  for (const text::BuiltInTemplate& built_in : text::built_in_templates()) {
    // A folder named `raw` is more likely to hold data than a model.
    if (built_in.name == given && !(is_directory && text::read_chat_template(given))) return built_in.source;
    names.push_back(built_in.name);
  }
  if (is_directory) return template_of_model(given);
  if (const auto directory = io::look_for_model(given)) return template_of_model(*directory);
  refuse("chat_template: there is no file ", given, "; give a Jinja file, a model's directory or the id of a fetched ",
         "model, the Jinja source, or one of ", join(names));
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
      loss_scale_(config.loss_scale),
      given_template_(given_chat_template(config)) {
  if (!config.use_chat_template && loss_scale_ != "default" && loss_scale_ != "all") {
    refuse("loss_scale: ", loss_scale_, " does not go with use_chat_template: false, which trains every token; ",
           "remove one of them, or set chat_template: raw for text without roles");
  }
}

const RecordEncoder::TextParts& RecordEncoder::text_parts() const {
  const std::scoped_lock lock(text_loading_);
  if (!text_parts_) text_parts_ = std::make_unique<TextParts>(model_.directory);
  return *text_parts_;
}

std::string RecordEncoder::template_source(const TextParts& parts) const {
  std::vector<std::string> fitting;
  for (const text::BuiltInTemplate& built_in : text::built_in_templates()) {
    const std::string missing = built_in.missing_token(parts.tokenizer, parts.special);
    if (missing.empty()) {
      fitting.push_back(built_in.name);
    } else if (given_template_ == built_in.source) {
      refuse("chat_template: ", built_in.name, " needs ", missing, ", which the tokenizer in ",
             model_.directory.string(), " lacks; choose another, such as plain, which needs only an EOS token");
    }
  }
  if (given_template_) return *given_template_;
  if (std::optional<std::string> own = text::read_chat_template(model_.directory)) return std::move(*own);
  refuse("this is a chat, but ", model_.directory.string(),
         " has no chat template, as is usual for a base model. Set chat_template to ",
         fitting.empty() ? "" : str("a built-in one that fits its tokenizer (", join(fitting), "), to "),
         "a Jinja file or to the model's instruct version, or set use_chat_template: false for plain text");
}

const RecordEncoder::ChatParts& RecordEncoder::chat_parts() const {
  const TextParts& parts = text_parts();
  const std::scoped_lock lock(chat_loading_);
  if (!chat_parts_) {
    chat_parts_ = std::make_unique<ChatParts>(
        parts, template_source(parts), given_template_ ? std::nullopt : text::read_tool_use_template(model_.directory));
  }
  return *chat_parts_;
}

EncodedRecord RecordEncoder::encode_text(PlainText plain) const {
  const TextParts& parts = text_parts();
  if (!parts.eos) {
    refuse("plain text ends with the EOS token, but the tokenizer in ", model_.directory.string(),
           " names none; set eos_token in its tokenizer_config.json");
  }
  std::vector<int32_t> ids = encode_with_prefix(parts.tokenizer, plain.text);
  if (ids.empty() || ids.back() != *parts.eos) ids.push_back(*parts.eos);
  if (ids.size() == 1) throw BadRecord("no target", "the text is a single token");
  Sample sample{ids, ids};
  sample.labels.front() = kNoLabel;
  return {std::move(sample), RecordKind::text, std::move(plain.remarks)};
}

EncodedRecord RecordEncoder::encode_chat(Chat chat) const {
  const ChatParts& parts = chat_parts();
  const std::string& source = !chat.tools.empty() && parts.tool_use_source ? *parts.tool_use_source : parts.source;
  const auto mentions = [&](std::string_view name) { return source.find(name) != std::string::npos; };
  for (const std::string& name : chat.needs) {
    if (!mentions(name)) reject_left_out(name);
  }
  const text::EncodedChat encoded = apply_template(parts.encoder, chat);
  if (encoded.ids.empty()) throw BadRecord("rejected by the chat template", "it renders nothing");
  if (!chat.tools.empty() && !encoded.shows_tools) reject_left_out("tools");

  Sample sample = mark_targets(encoded, chat.losses, loss_scale_);
  if (sample.targets() == 0) {
    const auto is_masked = [](const MessageLoss& loss) { return loss.trained == false || loss.weight == 0.0F; };
    if (std::ranges::any_of(chat.losses,
                            [&](const MessageLoss& loss) { return loss.is_answer() && is_masked(loss); })) {
      throw MaskedRecord("no target", "its answers are masked");
    }
    const bool has_answer = std::ranges::any_of(chat.losses, &MessageLoss::is_answer);
    throw BadRecord("no target", has_answer ? "its answers are masked or empty" : "it has no assistant message");
  }
  std::vector<Remark> remarks = std::move(chat.remarks);
  if (!encoded.left_out.empty()) {
    remarks.push_back({str("the chat template leaves out a ", chat.losses[encoded.left_out.front()].role, " message"),
                       "to train with it, move its text into another message, or set chat_template"});
  }
  if (chat.has_reasoning && !mentions("reasoning") && !mentions("thinking")) {
    remarks.push_back({"its reasoning is left out", "set chat_template to one that renders reasoning_content"});
  }
  if (!parts.encoder.end_of_turn()) {
    remarks.push_back({"no single token ends its answers",
                       "the model will have no token to stop at; check that the chat template fits the tokenizer"});
  }
  return {std::move(sample), RecordKind::chat, std::move(remarks)};
}

EncodedRecord RecordEncoder::encode(const RawRecord& raw) const {
  Record record = parse_record(raw, rules_);
  if (Sample* sample = std::get_if<Sample>(&record)) return {std::move(*sample), RecordKind::tokens};
  Chat* chat = std::get_if<Chat>(&record);
  EncodedRecord encoded =
      chat != nullptr ? encode_chat(std::move(*chat)) : encode_text(std::get<PlainText>(std::move(record)));
  check_token(std::ranges::max(encoded.sample.tokens), "the tokenized text", model_.vocab_size);
  return encoded;
}

std::vector<int32_t> RecordEncoder::encode_prompt(const std::string& prompt) const {
  std::vector<int32_t> ids;
  if (rules_.use_chat_template) {
    Json messages = Json::array();
    if (rules_.system) messages.push_back({{"role", "system"}, {"content", *rules_.system}});
    messages.push_back({{"role", "user"}, {"content", prompt}});
    const std::string json = messages.dump(-1, ' ', false, Json::error_handler_t::replace);
    ids = tokenizer().encode(chat_parts().encoder.render(json, "", true)).ids;
  } else {
    ids = encode_with_prefix(tokenizer(), prompt);
  }
  if (ids.empty()) refuse("--prompt gives no token to continue from");
  check_token(std::ranges::max(ids), "the tokenized prompt", model_.vocab_size);
  return ids;
}

std::optional<int32_t> RecordEncoder::stop_token(RecordKind kind) const {
  if (kind == RecordKind::chat) return chat_parts().encoder.end_of_turn();
  return kind == RecordKind::text ? text_parts().eos : std::nullopt;
}

}  // namespace longhaul::data
