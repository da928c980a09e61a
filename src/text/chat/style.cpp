#include "text/chat/style.hpp"

#include <algorithm>
#include <array>
#include <memory>
#include <optional>
#include <tuple>
#include <utility>

#include "longhaul/base/error.hpp"

#include "text/chat/trial.hpp"
#include "text/jinja/unicode.hpp"

namespace longhaul::text {
namespace {

using Marker = Dialect::Marker;
using Thought = Forms::Thought;
using Tried = std::unique_ptr<const Trial>;  // null if the template rejects the conversation

constexpr size_t npos = std::string_view::npos;

struct Carrier {
  Thought thought;
  std::string_view field;
};
constexpr std::array<Carrier, 5> kCarriers{{{Thought::field, "reasoning_content"},
                                            {Thought::field, "thinking"},
                                            {Thought::field, "reasoning"},
                                            {Thought::field, "thought"},
                                            {Thought::part, ""}}};

size_t empty_size(std::string_view answer, std::string_view open, std::string_view close) {
  std::string_view rest = jinja::trim_start(answer);
  if (rest.starts_with(open)) rest = jinja::trim_start(rest.substr(open.size()));
  if (close.empty() || !rest.starts_with(close)) return 0;
  return answer.size() - jinja::trim_start(rest.substr(close.size())).size();
}

class Learner {
 public:
  Learner(const Dialect& dialect, const ChatRequest::Part& variables)
      : dialect_(dialect), setting_{dialect, variables} {}

  Style learn() && {
    const Tried rounds = find_plain_forms();
    if (!rounds) return std::move(style_);
    style_.obstacle.clear();
    style_.turn.header = header_of(*rounds, 1, setting_, "Q");
    learn_system();
    learn_call_forms();
    learn_thoughts();
    learn_stops(*rounds);
    learn_calls();
    learn_pictures();
    note_turn_tokens(rounds->turn(2));
    note_turn_tokens(rounds->closing(1));
    for (const std::string& text : {style_.turn.header, dialect_.special().bos}) note_turn_tokens(text);
    for (const std::string& stop : style_.turn.stops) note_turn_tokens(stop);
    std::ranges::sort(style_.turn_tokens);
    return std::move(style_);
  }

 private:
  static Tried attempt(const Trial::Setting& setting, const Forms& forms, std::string_view script,
                       bool prompts = false) {
    try {
      return std::make_unique<const Trial>(setting, forms, script, prompts);
    } catch (const InputError&) {
      return nullptr;
    }
  }

  Trial::Setting with_tools() const { return {dialect_, setting_.variables, setting_.with_system, true}; }
  Tried plain(std::string_view script) const { return attempt(setting_, style_.forms, script); }
  Tried calling(std::string_view script) const { return attempt(with_tools(), style_.forms, script); }

  // Both an earlier and a last answer are tried, because templates treat them differently.
  Tried find_plain_forms() {
    for (const int tools : {0, 1, 2}) {
      for (const int shape : {0, 1, 2, 3}) {
        style_.forms.no_tools_as_list = tools > 0;
        setting_.with_tools = tools > 1;
        setting_.with_system = shape % 2 == 1;
        style_.forms.content_as_parts = shape > 1;
        try {
          Tried rounds = std::make_unique<const Trial>(setting_, style_.forms, "QAQA");
          if (rounds->shows(1) && rounds->shows(2) && rounds->shows(3)) return rounds;
          refuse("the chat template must write each message's content in a loop over `messages`");
        } catch (const InputError& error) {
          if (style_.obstacle.empty()) style_.obstacle = error.what();
        }
      }
    }
    style_.forms = {};
    return nullptr;
  }

  // How much of the text a server would give the model before it writes the answer; nothing if that does not show.
  std::optional<size_t> prompted_size(std::string_view text, const ByteSpan& header, const Trial::Setting& setting,
                                      std::string_view script) const {
    const size_t turn_begin = header.begin;
    const Tried prompt = attempt(setting, style_.forms, script, true), bare = attempt(setting, style_.forms, script);
    if (!prompt || !bare) return std::nullopt;
    if (prompt->text().ends_with(text.substr(header.begin, header.end - header.begin))) return header.end;
    if (text.starts_with(prompt->text())) {
      const bool has_prompt = prompt->text().size() > turn_begin || !bare->text().starts_with(prompt->text());
      return has_prompt ? std::optional(prompt->text().size()) : std::nullopt;
    }
    const Encoding whole = dialect_.tokenizer().encode(text), start = dialect_.tokenizer().encode(prompt->text());
    const size_t common = std::ranges::mismatch(whole.ids, start.ids).in1 - whole.ids.begin();
    return common > 0 && whole.ends[common - 1] > turn_begin ? std::optional(whole.ends[common - 1]) : std::nullopt;
  }

  // What precedes the answer, less what the model must write itself: its reasoning, and all after the prompt.
  std::string header_of(const Trial& trial, size_t answer, const Trial::Setting& setting,
                        std::string_view before) const {
    const size_t end = trial.own_text(answer).begin;
    std::string_view header = jinja::trim_start(trial.between(trial.whole(answer).begin, end));
    const size_t begin = end - header.size();
    if (const auto prompted = prompted_size(trial.text(), {begin, end}, setting, before)) {
      header = header.substr(0, std::max(*prompted, begin) - begin);
    }
    return std::string(header.substr(0, std::min(header.find(kThinkOpen), header.find(kThinkClose))));
  }

  void learn_system() {
    const Tried one = plain("SQA"), two = plain("SSQA");
    style_.forms.joins_systems = !two || !two->shows(0) || !two->shows(1);
    if (one && one->shows(0)) {
      note_turn_tokens(one->between(0, one->own_text(1).begin), true);
    } else if (const Tried asked = plain("SQ");
               asked && asked->shows(0) && asked->arrival(0).end > asked->whole(1).begin) {
      style_.forms.system_before_question = asked->between(asked->arrival(0).end, asked->own_text(1).begin);
    }
  }

  // An object is harmed by being printed as Python would or escaped as HTML, and text by being quoted again.
  void learn_call_forms() {
    std::optional<Forms> harmed;
    for (const int shape : {0, 1, 2, 3}) {
      Forms forms = style_.forms;
      forms.no_text_as_null = shape % 2 == 1;
      forms.arguments_as_text = shape > 1;
      const Tried call = attempt(with_tools(), forms, "QC");
      if (!call || !call->shows(1)) continue;
      const std::string harm = forms.arguments_as_text ? str("\\\"", Trial::kArgument) : str("{'", Trial::kArgument);
      if (call->turn(1).find(harm) == npos && call->turn(1).find("&#") == npos) {
        style_.forms = std::move(forms);
        return;
      }
      if (!harmed) harmed = std::move(forms);
    }
    if (harmed) style_.forms = std::move(*harmed);
  }

  void learn_thoughts() {
    const Tried tagged = plain("QG"), tagged_earlier = plain("QGQA");
    Forms& forms = style_.forms;
    if (const Tried own = find_carrier(setting_, "QT")) {
      learn_wrapping(*own, plain("QA"));
      forms.keeps_tagged_thought = tagged && tagged->text() == own->text();
    } else if (const Tried with_call = find_carrier(with_tools(), "QD")) {
      learn_wrapping(*with_call, calling("QC"));
      forms.keeps_tagged_thought = !style_.can_insert_thought;
    } else {
      forms.thought = tagged && tagged->shows(1) ? Thought::tags : Thought::removed;
    }
    const auto cuts = [](const Tried& trial) { return trial && trial->arrival(1).lost_thought != nullptr; };
    if (cuts(tagged) && !style_.can_insert_thought &&
        (forms.thought == Thought::removed || style_.thought_open.empty())) {
      style_.thought_open = "<think>\n";
      style_.thought_close = "\n</think>\n\n";
      style_.can_insert_thought = true;
    }
    style_.reads_lone_close = cuts(tagged) || cuts(tagged_earlier) || style_.thought_close.find(kThinkClose) != npos;
  }

  // Leaves the forms with the first field or part whose reasoning the template writes.
  Tried find_carrier(const Trial::Setting& setting, std::string_view script) {
    for (const Carrier& carrier : kCarriers) {
      Forms forms = style_.forms;
      forms.thought = carrier.thought;
      forms.thought_field = carrier.field;
      Tried trial = attempt(setting, forms, script);
      if (!trial || !trial->shows(1)) continue;
      const std::string_view turn = trial->turn(1);
      if (turn.find("'thinking':") != npos || turn.find("\"thinking\":") != npos) continue;  // it prints the parts raw
      style_.forms = std::move(forms);
      return trial;
    }
    return nullptr;
  }

  void learn_wrapping(const Trial& with, const Tried& without) {
    const auto answer_in = [&](const Trial& trial) {
      const Answer answer = trial.answer(1, style_.turn);
      return trial.between(answer.span.begin, answer.span.end);
    };
    const std::string_view reasoned = answer_in(with);
    std::string_view direct = without ? answer_in(*without) : "";
    direct.remove_prefix(empty_size(direct, kThinkOpen, kThinkClose));
    const size_t thought = reasoned.find(Trial::kThought);
    if (thought == npos) return;
    const std::string_view rest = reasoned.substr(thought + Trial::kThought.size());
    style_.can_insert_thought = !direct.empty() && rest.size() > direct.size() && rest.ends_with(direct);
    const size_t close_size = style_.can_insert_thought ? rest.size() - direct.size() : rest.find(Trial::kAnswer);
    if (close_size == npos) return;
    style_.thought_open = reasoned.substr(0, thought);
    style_.thought_close = rest.substr(0, close_size);
  }

  // Of the markers after an answer: EOS, or else the one that also ends a question, or else the first special one. One
  // that also ends a thought comes last.
  std::string closing_token(const Trial& rounds, size_t answer) const {
    const std::vector<Marker> markers = dialect_.markers_in(rounds.closing(answer)),
                              asked = dialect_.markers_in(rounds.closing(2));
    const auto best = std::ranges::max_element(markers, {}, [&](const Marker& marker) {
      return std::tuple(marker.text == dialect_.special().eos, style_.thought_close.find(marker.text) == npos,
                        !asked.empty() && asked.back().id == marker.id, is_special(marker));
    });
    return best == markers.end() ? "" : best->text;
  }

  std::string leading_token(std::string_view text) const {
    const std::vector<Marker> markers = dialect_.markers_in(jinja::trim_start(text));
    return !markers.empty() && markers.front().begin == 0 ? markers.front().text : "";
  }

  bool is_special(const Marker& marker) const { return dialect_.tokenizer().is_special(marker.id); }

  static void add_once(std::vector<std::string>& tokens, const std::string& token) {
    if (!token.empty() && std::ranges::count(tokens, token) == 0) tokens.push_back(token);
  }

  void learn_stops(const Trial& rounds) {
    const std::string& eos = dialect_.special().eos;
    std::string earlier = closing_token(rounds, 1), last = closing_token(rounds, 3);
    if (last.empty() && !eos.empty() && leading_token(rounds.after(3)) == eos) last = eos;
    stops_at_next_turn_ = earlier.empty();
    if (stops_at_next_turn_) earlier = leading_token(rounds.after(1));
    // A model cannot stop at a token that also ends its reasoning.
    if (!last.empty() && style_.thought_close.find(earlier) != npos) earlier.clear();
    for (const std::string& stop : {last, earlier}) add_once(style_.answer_stops, stop);
    style_.closes_turns = !style_.answer_stops.empty();
    style_.turn.stops = style_.answer_stops;
    if (dialect_.tokenizer().id_of(eos)) add_once(style_.turn.stops, eos);
    if (!style_.closes_turns) style_.answer_stops = style_.turn.stops;
    if (!style_.answer_stops.empty()) style_.call_stop = style_.answer_stops.front();
  }

  void learn_calls() {
    const Tried call = calling("QC"), answered = calling("QCRA"), two = calling("QPRRA"), untied = calling("QprrA");
    if (!call || !call->shows(1)) return;
    const bool shows_result = answered && answered->shows(2) && answered->shows(3);
    if (shows_result) {
      style_.turn.holds_results = answered->arrival(2).end <= answered->whole(1).end;
      style_.turn.header_after_result = header_of(*answered, 3, with_tools(), "QCR");
      note_turn_tokens(answered->turn(2), true);
    }
    style_.matches_results_by_id = two && untied && !two->has(Trial::kId) && two->text() != untied->text();

    if (!call->answer(1, style_.turn).stop.empty()) return;
    std::string stop = stops_at_next_turn_ && shows_result ? leading_token(answered->after(1)) : "";
    const std::vector<Marker> closing = dialect_.markers_in(call->closing(1));
    if (stop.empty() && !closing.empty()) stop = closing.back().text;
    // Nor can it stop at a token that stands between two calls.
    const Tried both = calling("QP");
    if (stop.empty() || (both && both->between(both->whole(1).begin, both->own_text(1).end).find(stop) != npos)) return;
    style_.call_stop = stop;
    add_once(style_.turn.stops, stop);
  }

  // A message that spells a picture's tokens gives text, as one that spells a turn's does.
  void learn_pictures() {
    const SpecialTokens& special = dialect_.special();
    if (special.picture.empty()) return;
    note_turn_tokens(special.framed_picture);
    const Tried shown = plain("IA");
    if (!shown || !shown->shows(0) || !shown->has(special.picture))
      style_.forms.picture_as_text = special.framed_picture;
  }

  // Some prompts open a thought, whose tags a message must still be able to write.
  void note_turn_tokens(std::string_view text, bool only_special = false) {
    for (const Marker& marker : dialect_.markers_in(text)) {
      const bool is_of_thought = marker.text.find("think") != npos || marker.text.find("THINK") != npos;
      if (!is_of_thought && (!only_special || is_special(marker))) style_.turn_tokens.push_back(marker.id);
    }
  }

  const Dialect& dialect_;
  Trial::Setting setting_;
  Style style_;
  bool stops_at_next_turn_ = false;
};

}  // namespace

size_t empty_thought_size(std::string_view answer, const Style& style) {
  const auto trim = [](std::string_view text) { return jinja::trim_end(jinja::trim_start(text)); };
  return std::max(empty_size(answer, kThinkOpen, kThinkClose),
                  empty_size(answer, trim(style.thought_open), trim(style.thought_close)));
}

Style learn_style(const Dialect& dialect, const ChatRequest::Part& variables) {
  return Learner(dialect, variables).learn();
}

}  // namespace longhaul::text
