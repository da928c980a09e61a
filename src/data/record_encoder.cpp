#include "longhaul/data/record_encoder.hpp"

#include <algorithm>
#include <utility>

#include "longhaul/io/hub_cache.hpp"
#include "longhaul/text/built_in_templates.hpp"

#include "base/json.hpp"
#include "base/paths.hpp"
#include "base/utf8.hpp"
#include "data/agent_template.hpp"
#include "data/pictures/tokens.hpp"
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

std::vector<Sample> only(Sample sample) {
  std::vector<Sample> samples;
  samples.push_back(std::move(sample));
  return samples;
}

std::string template_of_model(const std::filesystem::path& directory) {
  std::optional<std::string> source = text::read_chat_template(directory);
  if (!source) refuse("chat_template: the directory ", directory.string(), " holds no chat template");
  return std::move(*source);
}

// A chat goes to the template as it was written, and in a stricter form only if the template will not have it so.
template <class Encode>
auto apply_template(const text::ChatEncoder& encoder, const Chat& chat, const Encode& encode) {
  if (chat.needs.contains("tool_calls") && encoder.matches_results_by_id(chat.request)) {
    return encode(with_strict_tools(chat).value());
  }
  try {
    return encode(chat.request);
  } catch (const InputError&) {
    const std::optional<text::ChatRequest> strict = with_strict_tools(chat);
    if (!strict) throw;
    return encode(*strict);
  }
}

[[noreturn]] void reject_without_target(const Chat& chat) {
  const auto is_masked = [](const MessageLoss& loss) {
    return loss.is_answer() && (loss.mark.masks() || std::ranges::any_of(loss.parts, &Mark::masks, &MarkedPart::mark));
  };
  if (std::ranges::any_of(chat.losses, is_masked)) throw MaskedRecord("no target", "its answers are masked");
  const bool has_answer = std::ranges::any_of(chat.losses, &MessageLoss::is_answer);
  throw BadRecord("no target", has_answer ? "its answers are all in its prompt" : "it has no assistant message");
}

std::vector<Remark> unread_variables(const text::ChatRequest::Part& variables, const std::string& source) {
  std::vector<Remark> remarks;
  if (!variables) return remarks;
  for (const auto& [name, value] : variables->get_ref<const Json::object_t&>()) {
    if (source.find(name) != std::string::npos) continue;
    remarks.push_back({str("the chat template has no variable ", name), "check chat_template_kwargs"});
  }
  return remarks;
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
  const bool is_directory = is_folder(given);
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

RecordEncoder::TextParts::TextParts(const ModelFacts& model)
    : tokenizer(model.directory, model.new_special_tokens), special(text::read_special_tokens(model.directory)) {
  if (model.pictures) pictures::add_picture_tokens(*model.pictures, tokenizer, special);
  if (!special.eos.empty()) eos = tokenizer.id_of(special.eos);
}

RecordEncoder::ChatParts::ChatParts(const TextParts& parts, std::string jinja,
                                    std::optional<std::string> jinja_for_tools)
    : source(std::move(jinja)),
      tool_use_source(std::move(jinja_for_tools)),
      encoder(parts.tokenizer, source, parts.special, tool_use_source) {}

RecordEncoder::RecordEncoder(const RunConfig& config, const ModelFacts& model, pictures::FileList* list)
    : model_(model),
      rules_{model.vocab_size,           config.system,
             config.use_chat_template,   template_variables(config.chat_template_kwargs),
             model.pictures.has_value(), model.lack_of_tower},
      loss_scale_(config.loss_scale),
      agent_template_(config.agent_template),
      given_template_(given_chat_template(config)),
      picture_reader_(std::make_shared<const pictures::Reader>(config, model)),
      picture_list_(list) {
  if (config.do_image_splitting && model.pictures && model.pictures->cut != PictureFormat::Cut::squares) {
    refuse("do_image_splitting: this model never cuts a picture into tiles; max_pixels makes pictures smaller");
  }
  if (!config.use_chat_template && loss_scale_ != "default" && loss_scale_ != "all") {
    refuse("loss_scale: ", loss_scale_, " does not go with use_chat_template: false, which trains every token; ",
           "remove one of them, or set chat_template: raw for text without roles");
  }
  if (!config.use_chat_template && rules_.variables && config.given.contains("chat_template_kwargs")) {
    refuse("chat_template_kwargs does not go with use_chat_template: false; remove one of them");
  }
}

const RecordEncoder::TextParts& RecordEncoder::text_parts() const {
  const std::scoped_lock lock(text_loading_);
  if (!text_parts_) text_parts_ = std::make_unique<TextParts>(model_);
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
    auto loaded = std::make_unique<ChatParts>(
        parts, template_source(parts), given_template_ ? std::nullopt : text::read_tool_use_template(model_.directory));
    loaded->remarks = unread_variables(rules_.variables, loaded->source + loaded->tool_use_source.value_or(""));
    if (agent_template_ != "none" && rules_.use_chat_template) {
      loaded->tools_fault = agent_template_fault(agent_template_, [&](const RawRecord& probe) {
        return loaded->encoder.render(std::get<Chat>(parse(probe)).request, false);
      });
    }
    chat_parts_ = std::move(loaded);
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
  return {only(std::move(sample)), RecordKind::text, std::move(plain.remarks)};
}

std::vector<pictures::Examined> RecordEncoder::examine(const std::vector<GivenPicture>& given) const {
  std::vector<pictures::Examined> examined;
  examined.reserve(given.size());
  for (const GivenPicture& picture : given) examined.push_back(picture_reader_->examine(picture, picture_list_));
  return examined;
}

std::vector<pictures::Examined> RecordEncoder::examine_pictures_of(const Chat& chat) const {
  if (!chat.pictures.empty() && text_parts().special.picture.empty()) {
    refuse("image_token_id is ", model_.pictures->token, ", which the tokenizer in ", model_.directory.string(),
           " does not have among its added tokens; use the tokenizer that belongs to this model");
  }
  return examine(chat.pictures);
}

EncodedRecord RecordEncoder::encode_chat(Chat chat) const {
  const ChatParts& parts = chat_parts();
  if (!parts.tools_fault.empty() && (chat.needs.contains("tools") || chat.needs.contains("tool_calls"))) {
    refuse(parts.tools_fault);
  }
  const std::vector<pictures::Examined> shown = examine_pictures_of(chat);
  const Targets targets(chat.losses, loss_scale_);
  if (std::ranges::count(targets.wanted(), true) == 0) reject_without_target(chat);
  std::vector<text::EncodedChat> encoded;
  try {
    encoded = apply_template(parts.encoder, chat, [&](const text::ChatRequest& request) {
      return parts.encoder.encode(request, targets.wanted(), targets.excerpts());
    });
  } catch (const text::LeftOut& lost) {
    throw BadRecord("the chat template leaves out " + lost.part(), lost.what());
  } catch (const InputError& error) {
    throw BadRecord("rejected by the chat template", error.what());
  }

  EncodedRecord record{.kind = RecordKind::chat, .remarks = std::move(chat.remarks)};
  for (text::EncodedChat& one : encoded) {
    record.stops.insert(record.stops.end(), one.stops.begin(), one.stops.end());
    Sample sample = targets.mark(std::move(one));
    if (loss_scale_.find("hermes") != std::string::npos) double_tool_calls(sample, tokenizer());
    if (!shown.empty()) sample = pictures::expand(sample, shown, *model_.pictures, tokenizer());
    if (sample.targets() > 0) record.samples.push_back(std::move(sample));
  }
  if (record.samples.empty()) throw BadRecord("no target", "what it trains is empty");
  record.remarks.insert(record.remarks.end(), parts.remarks.begin(), parts.remarks.end());
  if (!parts.encoder.closes_turns(chat.request)) {
    record.remarks.push_back({"the chat template ends its answers with no token",
                              "each is a sample that ends with EOS; check that the template fits the tokenizer"});
  }
  return record;
}

EncodedRecord RecordEncoder::encode(const RawRecord& raw) const { return encode(parse(raw)); }

EncodedRecord RecordEncoder::encode(Record record) const {
  if (Sample* sample = std::get_if<Sample>(&record)) return {only(std::move(*sample)), RecordKind::tokens};
  if (auto* tokens = std::get_if<TokensWithPictures>(&record)) {
    pictures::locate(tokens->sample, examine(tokens->pictures), *model_.pictures);
    return {.samples = only(std::move(tokens->sample)), .kind = RecordKind::tokens};
  }
  Chat* chat = std::get_if<Chat>(&record);
  EncodedRecord encoded =
      chat != nullptr ? encode_chat(std::move(*chat)) : encode_text(std::get<PlainText>(std::move(record)));
  for (const Sample& sample : encoded.samples) {
    check_token(std::ranges::max(sample.tokens), "the tokenized text", model_.vocab_size);
  }
  return encoded;
}

Record RecordEncoder::parse_with_roles(const RawRecord& raw) const {
  RecordRules rules = rules_;
  rules.use_chat_template = true;
  Record record = parse_record(raw, rules);
  return rules_.use_chat_template || std::holds_alternative<Chat>(record) ? std::move(record) : parse(raw);
}

Sample RecordEncoder::as_prompt(Sample sample) const {
  if (sample.tokens.empty()) throw BadRecord("empty", "the prompt gives no token to continue from");
  check_token(std::ranges::max(sample.tokens), "the tokenized prompt", model_.vocab_size);
  sample.labels.clear();
  return sample;
}

Sample RecordEncoder::encode_text_prompt(std::string_view text) const {
  return as_prompt({.tokens = encode_with_prefix(tokenizer(), text)});
}

Sample RecordEncoder::encode_prompt(const Chat& chat) const {
  if (!rules_.use_chat_template) {
    if (!chat.pictures.empty()) refuse("use_chat_template is false, but pictures need a chat");
    std::string lines;  // as training joins them
    for (const Json& message : *chat.request.messages) {
      if (const std::string content = message.value("content", ""); !content.empty()) lines += content + '\n';
    }
    return encode_text_prompt(lines);
  }
  const text::ChatEncoder& encoder = chat_parts().encoder;
  const std::vector<pictures::Examined> shown = examine_pictures_of(chat);
  Sample sample;
  try {
    sample.labels = sample.tokens =
        apply_template(encoder, chat, [&](const text::ChatRequest& request) { return encoder.encode_prompt(request); });
  } catch (const InputError& error) {
    throw BadRecord("rejected by the chat template", error.what());
  }
  return as_prompt(shown.empty() ? sample : pictures::expand(sample, shown, *model_.pictures, tokenizer()));
}

Sample RecordEncoder::encode_prompt(const std::string& prompt, const std::vector<std::string>& images) const {
  if (!rules_.use_chat_template && images.empty()) return encode_text_prompt(prompt);
  const Json message{{"role", "user"}, {"content", with_replacement_characters(prompt)}};
  Json record{{"messages", Json::array({message})}};
  if (!images.empty()) record["images"] = images;
  return encode_prompt(
      std::get<Chat>(parse_with_roles({.json = record.dump(-1, ' ', false, Json::error_handler_t::replace)})));
}

std::vector<int32_t> RecordEncoder::stop_tokens(RecordKind kind) const {
  if (kind == RecordKind::chat) return chat_parts().encoder.stop_tokens(rules_.variables);
  const std::optional<int32_t> eos = kind == RecordKind::text ? text_parts().eos : std::nullopt;
  return eos ? std::vector{*eos} : std::vector<int32_t>();
}

}  // namespace longhaul::data
