#include "longhaul/text/tokenizer.hpp"

#include <ios>
#include <map>

#include "longhaul/base/error.hpp"

#include "base/paths.hpp"
#include "text/tokenizer/added_tokens.hpp"
#include "text/tokenizer/decoders.hpp"
#include "text/tokenizer/description.hpp"
#include "text/tokenizer/limits.hpp"
#include "text/tokenizer/stages.hpp"

namespace longhaul::text {
namespace {

using namespace bpe;

[[noreturn]] void unsupported(std::string_view part, const Json& value) {
  refuse("the ", part, " ", value.dump(), " is not supported");
}

Pattern pattern_of(const Json& step) {
  const Json& pattern = step.at("pattern");
  return pattern.contains("Regex") ? Pattern::oniguruma(pattern["Regex"]) : Pattern::literal(pattern.at("String"));
}

Delimiters delimiters_of(const Json& behavior) {
  if (behavior == "Removed") return Delimiters::removed;
  if (behavior == "Isolated") return Delimiters::isolated;
  if (behavior == "MergedWithPrevious") return Delimiters::merged_with_previous;
  if (behavior == "MergedWithNext") return Delimiters::merged_with_next;
  if (behavior == "Contiguous") return Delimiters::contiguous;
  unsupported("Split behavior", behavior);
}

std::optional<PrependWhen> metaspace_prefix(const Json& step) {
  const std::string scheme = step.value("prepend_scheme", "always");
  if (scheme == "never" || member(step, "add_prefix_space") == false) return std::nullopt;
  if (scheme != "always" && scheme != "first") unsupported("prepend_scheme", scheme);
  return scheme == "first" ? PrependWhen::missing_at_start : PrependWhen::missing;
}

Stage normalizer(const Json& step, Stage next) {
  const std::string type = step.at("type");
  if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
    return normalize({.compatibility = type[2] == 'K', .composed = type.back() == 'C'}, std::move(next));
  }
  if (type == "Lowercase") return lowercase(std::move(next));
  if (type == "Strip") return strip(step.at("strip_left"), step.at("strip_right"), std::move(next));
  if (type == "Prepend") return prepend(step.at("prepend"), PrependWhen::always, std::move(next));
  if (type == "Replace") return replace(pattern_of(step), step.at("content"), std::move(next));
  unsupported("normalizer", type);
}

// Leaves the bytes as they are: the merger knows their letters.
Stage byte_level(const Json& step, Stage next) {
  if (step.value("use_regex", true)) {
    const char* words = R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
    next = split(Pattern::oniguruma(words), Delimiters::isolated, false, std::move(next));
  }
  return step.at("add_prefix_space").get<bool>() ? prepend(" ", PrependWhen::missing, std::move(next)) : next;
}

Stage metaspace(const Json& step, Stage next) {
  const std::string mark = step.at("replacement");
  if (step.value("split", true))
    next = split(Pattern::literal(mark), Delimiters::merged_with_next, false, std::move(next));
  if (const std::optional<PrependWhen> when = metaspace_prefix(step)) next = prepend(mark, *when, std::move(next));
  return replace(Pattern::literal(" "), mark, std::move(next));
}

Stage pre_tokenizer(const Json& step, Stage next) {
  const Json& type = step.at("type");
  if (type == "ByteLevel") return byte_level(step, std::move(next));
  if (type == "Metaspace") return metaspace(step, std::move(next));
  if (type == "Split") {
    return split(pattern_of(step), delimiters_of(step.at("behavior")), step.value("invert", false), std::move(next));
  }
  if (type == "Digits") {
    const Delimiters digits = step.at("individual_digits").get<bool>() ? Delimiters::isolated : Delimiters::contiguous;
    return split(Pattern::pcre(R"(\p{N})"), digits, false, std::move(next));
  }
  unsupported("pre_tokenizer", type);
}

Decoder decoder(const Json& step) {
  const Json& type = step.at("type");
  if (type == "ByteLevel") return decode_byte_level;
  if (type == "ByteFallback") return decode_byte_fallback;
  if (type == "Fuse") return fuse;
  if (type == "Replace") return replace_decoder(pattern_of(step), step.at("content"));
  if (type == "Strip") return strip_decoder(step.at("content"), step.at("start"), step.at("stop"));
  if (type == "Metaspace") return metaspace_decoder(step.at("replacement"), metaspace_prefix(step).has_value());
  unsupported("decoder", type);
}

Stage chain(const std::vector<Json>& steps, Stage (*make)(const Json&, Stage), Stage last) {
  for (size_t index = steps.size(); index-- > 0;) last = make(steps[index], std::move(last));
  return last;
}

MergeOptions merge_options(const Description& description) {
  const Json& model = description.json.at("model");
  for (const char* key : {"dropout", "continuing_subword_prefix", "end_of_word_suffix"}) {
    const Json& value = member(model, key);
    if (!value.is_null() && value != 0 && value != Json("")) unsupported(key, value);
  }
  MergeOptions options{.byte_level = is_byte_level(description),
                       .byte_fallback = member(model, "byte_fallback") == true,
                       .fuse_unknown = member(model, "fuse_unk") == true,
                       .ignore_merges = member(model, "ignore_merges") == true};
  if (const Json& unknown = member(model, "unk_token"); !unknown.is_null())
    options.unknown = unknown.get<std::string>();
  return options;
}

// By id, the added tokens that are found, and decoded, in their normalized form.
std::map<int32_t, std::string> normalized_forms(const Description& description, const Vocabulary& vocabulary) {
  std::map<int32_t, std::string> forms;
  std::string form;
  const Stage normalize_token = chain(steps_of(member(description.json, "normalizer"), "normalizers"), normalizer,
                                      [&](const Piece& piece, Encoding&) { form = piece.text; });
  for (const AddedToken& token : vocabulary.added()) {
    if (!token.normalized) continue;
    form = token.content;
    Encoding unused;
    normalize_token({token.content}, unused);
    forms[token.id] = form;
  }
  return forms;
}

// Added tokens are cut out twice: some from the text as it is, the others after normalizing.
Stage pipeline(const Description& description, const Vocabulary& vocabulary,
               const std::map<int32_t, std::string>& forms, const Merger& merger) {
  const std::vector<Json> normalizers = steps_of(member(description.json, "normalizer"), "normalizers");
  const std::vector<Json> splitters = steps_of(member(description.json, "pre_tokenizer"), "pretokenizers");
  for (size_t index = 1; index < splitters.size(); ++index) {
    if (splitters[index - 1].at("type") == "ByteLevel")
      unsupported("step after ByteLevel", splitters[index].at("type"));
  }

  std::vector<AddedToken> raw, normalized;
  for (const AddedToken& token : vocabulary.added()) {
    (token.normalized ? normalized : raw).push_back(token);
    if (token.normalized) normalized.back().content = forms.at(token.id);
  }

  Stage stage =
      chain(splitters, pre_tokenizer, [&merger](const Piece& word, Encoding& out) { merger.encode(word, out); });
  stage = extract_added(std::move(normalized), description.split_special, std::move(stage));
  return extract_added(std::move(raw), description.split_special, chain(normalizers, normalizer, std::move(stage)));
}

}  // namespace

struct Tokenizer::Parts {
  Vocabulary vocabulary;
  std::map<int32_t, std::string> forms;
  Merger merger;
  Stage first_stage;
  std::vector<Decoder> decoders;
  std::vector<int32_t> prefix;

  explicit Parts(Description description)
      : vocabulary(std::move(description.entries), description.added),
        forms(normalized_forms(description, vocabulary)),
        merger(vocabulary, description.merges, merge_options(description)),
        first_stage(pipeline(description, vocabulary, forms, merger)) {
    for (const Json& step : steps_of(member(description.json, "decoder"), "decoders"))
      decoders.push_back(decoder(step));
    for (const Json& step : steps_of(member(description.json, "post_processor"), "processors")) wrap(step);
  }

  void wrap(const Json& processor) {
    if (processor.at("type") == "ByteLevel") return;  // only trims offsets
    if (processor.at("type") != "TemplateProcessing") unsupported("post_processor", processor.at("type"));
    std::vector<int32_t> before;
    bool is_past_text = false;
    for (const Json& item : processor.at("single")) {
      if (item.contains("Sequence")) {
        if (std::exchange(is_past_text, true)) unsupported("template", processor.at("single"));
      } else if (!is_past_text) {
        const std::string name = item.at("SpecialToken").at("id");
        for (const Json& id : processor.at("special_tokens").at(name).at("ids")) before.push_back(id);
      }
    }
    prefix.insert(prefix.begin(), before.begin(), before.end());
  }
};

Tokenizer::Tokenizer(const std::filesystem::path& model_directory, const std::vector<std::string>& new_special_tokens) {
  const std::filesystem::path file = model_directory / "tokenizer.json";
  if (!std::filesystem::exists(examine_path(file))) {
    refuse(file.string(),
           " is missing; if the model has a tokenizer in an older format, convert it with transformers: ",
           "AutoTokenizer.from_pretrained(DIR).save_pretrained(DIR)");
  }
  try {
    Description description = read_tokenizer_json(file);
    apply_transformers_rules(model_directory, description);
    for (const std::string& token : new_special_tokens) {
      description.added.push_back({.content = token, .special = true, .normalized = false});
    }
    parts_ = std::make_unique<const Parts>(std::move(description));
  } catch (const InputError& error) {
    refuse(file.string(), ": ", error.what());
  } catch (const Json::exception& error) {
    refuse(file.string(), ", or a tokenizer file beside it, is malformed: ", error.what());
  } catch (const std::ios_base::failure& error) {
    fail("cannot read ", file.string(), ": ", error.code().message());
  }
}

Tokenizer::~Tokenizer() = default;

Encoding Tokenizer::encode(std::string_view text, std::vector<size_t> as_text) const {
  if (text.size() > kMaxTextBytes) {
    refuse("the text is larger than the limit of ", format_bytes(kMaxTextBytes), "; split it");
  }
  if (const std::optional<size_t> at = first_invalid_byte(text)) {
    refuse("the text is not valid UTF-8 at byte ", *at, "; convert it to UTF-8");
  }
  Encoding encoding{.as_text = std::move(as_text)};
  hand_on(parts_->first_stage, {text}, encoding);
  return encoding;
}

std::string Tokenizer::decode(std::span<const int32_t> ids) const {
  std::vector<std::string> parts;
  for (const int32_t id : ids) {
    if (const auto form = parts_->forms.find(id); form != parts_->forms.end()) {
      parts.push_back(form->second);
    } else if (const std::optional<std::string_view> token = parts_->vocabulary.token(id)) {
      parts.emplace_back(*token);
    }
  }
  for (const Decoder& step : parts_->decoders) step(parts);
  return join(parts, parts_->decoders.empty() ? " " : "");
}

const std::vector<int32_t>& Tokenizer::prefix_ids() const { return parts_->prefix; }
std::optional<int32_t> Tokenizer::id_of(std::string_view token) const { return parts_->vocabulary.id(token); }
int32_t Tokenizer::size() const { return parts_->vocabulary.size(); }
std::optional<std::string_view> Tokenizer::token(int32_t id) const { return parts_->vocabulary.token(id); }
bool Tokenizer::is_special(int32_t id) const { return parts_->vocabulary.is_special(id); }

std::vector<int32_t> Tokenizer::added_ids() const {
  std::vector<int32_t> ids;
  for (const bpe::AddedToken& token : parts_->vocabulary.added()) ids.push_back(token.id);
  return ids;
}

}  // namespace longhaul::text
