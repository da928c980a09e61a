#include "longhaul/text/chat_encoder.hpp"

#include <algorithm>
#include <map>
#include <mutex>
#include <utility>

#include "base/json.hpp"
#include "text/chat/dialect.hpp"
#include "text/chat/drafts.hpp"
#include "text/chat/style.hpp"
#include "text/chat/tokens.hpp"

namespace longhaul::text {
namespace {

// A template, and its style under each set of variables that it has met.
class Format {
 public:
  Format(const Tokenizer& tokenizer, const std::string& source, const SpecialTokens& special)
      : dialect_(tokenizer, source, special), usual_(learn_style(dialect_, nullptr)) {}

  const Dialect& dialect() const { return dialect_; }

  std::shared_ptr<const Style> style(const ChatRequest::Part& variables) const {
    constexpr size_t kMostStyles = 256;
    if (!variables) return {std::shared_ptr<void>(), &usual_};  // which has no count for threads to contend for
    const std::string key = variables->dump(-1, ' ', false, Json::error_handler_t::replace);
    if (const std::scoped_lock lock(mutex_); styles_.contains(key)) return styles_.at(key);
    auto learnt = std::make_shared<const Style>(learn_style(dialect_, variables));
    const std::scoped_lock lock(mutex_);
    if (styles_.size() == kMostStyles) styles_.clear();
    return styles_.emplace(key, std::move(learnt)).first->second;
  }

 private:
  Dialect dialect_;
  Style usual_;
  mutable std::mutex mutex_;
  mutable std::map<std::string, std::shared_ptr<const Style>> styles_;
};

// Those of the first `messages` must each be one token.
void check_pictures(const Dialect& dialect, const ChatRequest& chat, size_t messages, const std::vector<int32_t>& ids) {
  if (chat.pictures.empty()) return;
  const auto given = std::ranges::count_if(
      chat.pictures, [&](const Excerpt& picture) { return std::cmp_less(picture.message, messages); });
  const auto written = std::ranges::count(ids, dialect.tokenizer().id_of(dialect.special().picture).value());
  if (written == given) return;
  throw LeftOut("a picture", str("it writes ", written, " of ", given, "; put pictures into the user's messages"));
}

}  // namespace

struct ChatEncoder::Parts {
  Parts(const Tokenizer& tokenizer, const std::string& source, const SpecialTokens& special,
        const std::optional<std::string>& tool_use_source)
      : plain(tokenizer, source, special) {
    if (tool_use_source) tool_use.emplace(tokenizer, *tool_use_source, special);
  }

  const Format& format_for(const ChatRequest& chat) const {
    return tool_use && chat.tools && !chat.tools->is_null() ? *tool_use : plain;
  }

  Format plain;
  std::optional<Format> tool_use;
};

ChatEncoder::ChatEncoder(const Tokenizer& tokenizer, const std::string& template_source, const SpecialTokens& special,
                         const std::optional<std::string>& tool_use_source)
    : parts_(std::make_unique<Parts>(tokenizer, template_source, special, tool_use_source)) {}

ChatEncoder::~ChatEncoder() = default;

std::string ChatEncoder::render(const ChatRequest& chat, bool add_generation_prompt) const {
  const Transcript transcript(chat, false);
  jinja::Heap heap;
  const Dialect::Cut cut{.messages = transcript.messages().size(), .add_generation_prompt = add_generation_prompt};
  return std::string(parts_->format_for(chat).dialect().render(heap, transcript, {}, cut).text());
}

std::vector<EncodedChat> ChatEncoder::encode(const ChatRequest& chat, const std::vector<bool>& wanted,
                                             std::span<const Excerpt> excerpts) const {
  const Format& format = parts_->format_for(chat);
  const std::shared_ptr<const Style> style = format.style(chat.variables);
  if (!style->obstacle.empty()) refuse("cannot find the assistant's turns in a plain conversation: ", style->obstacle);
  const Transcript transcript(chat, style->reads_lone_close);
  std::vector<EncodedChat> samples;
  for_each_draft(format.dialect(), *style, transcript, wanted, [&](const Draft& draft) {
    samples.push_back(encode_draft(format.dialect().tokenizer(), *style, transcript, draft, excerpts));
    check_pictures(format.dialect(), chat, draft.answers.size(), samples.back().ids);
  });
  std::ranges::reverse(samples);
  return samples;
}

std::vector<int32_t> ChatEncoder::encode_prompt(const ChatRequest& chat) const {
  const Format& format = parts_->format_for(chat);
  const std::shared_ptr<const Style> style = format.style(chat.variables);
  const Transcript transcript(chat, style->reads_lone_close);
  jinja::Heap heap;
  const Dialect::Cut cut{.messages = transcript.messages().size(), .add_generation_prompt = true};
  const Turns turns(format.dialect().render(heap, transcript, style->forms, cut), transcript.messages());
  std::vector<int32_t> ids = tokenize(format.dialect().tokenizer(), *style, turns).ids;
  check_pictures(format.dialect(), chat, cut.messages, ids);
  return ids;
}

bool ChatEncoder::matches_results_by_id(const ChatRequest& chat) const {
  return parts_->format_for(chat).style(chat.variables)->matches_results_by_id;
}

bool ChatEncoder::closes_turns(const ChatRequest& chat) const {
  return parts_->format_for(chat).style(chat.variables)->closes_turns;
}

std::vector<int32_t> ChatEncoder::stop_tokens(const ChatRequest::Part& variables) const {
  const std::shared_ptr<const Style> style = parts_->plain.style(variables);
  std::vector<int32_t> ids;
  ids.reserve(style->answer_stops.size());
  for (const std::string& stop : style->answer_stops)
    ids.push_back(parts_->plain.dialect().tokenizer().id_of(stop).value());
  return ids;
}

}  // namespace longhaul::text
