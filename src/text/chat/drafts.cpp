#include "text/chat/drafts.hpp"

#include <algorithm>
#include <optional>
#include <string_view>

#include "longhaul/base/error.hpp"

#include "text/chat/proof.hpp"
#include "text/jinja/limits.hpp"
#include "text/jinja/unicode.hpp"

namespace longhaul::text {
namespace {

using jinja::Heap;

constexpr size_t kMostStepsInAll = 10 * jinja::max_steps;

[[noreturn]] void refuse_turn(size_t message, std::string_view reason) {
  refuse("cannot tell which tokens of message ", message + 1, " to train: the chat template ", reason,
         "; change the conversation, or set `chat_template` to another template");
}

class Drafter {
 public:
  Drafter(const Dialect& dialect, const Style& style, const Transcript& transcript, const std::vector<bool>& wanted)
      : dialect_(dialect), style_(style), transcript_(transcript), messages_(transcript.messages()), wanted_(wanted) {
    for (size_t at = 0; at < messages_.size(); ++at) {
      pending_.push_back(wanted[at] && messages_[at].is_answer());
      wants_others_ = wants_others_ || (wanted[at] && !messages_[at].is_answer());
    }
  }

  void run(const std::function<void(const Draft&)>& visit) {
    size_t steps = 0, bytes = 0;
    for (size_t count = messages_.size(); count > 0;) {
      Heap heap(transcript_.step_limit());
      const Turns turns = compose(heap, count);
      steps += heap.steps();
      bytes += turns.text().size();
      if (bytes > jinja::max_text_bytes || steps > kMostStepsInAll) {
        refuse("its answers need a sample each, and these pass the limit of ", format_bytes(jinja::max_text_bytes),
               " or ", with_commas(kMostStepsInAll), " steps in all; split the conversation");
      }
      const Draft draft = judge(turns, count);
      if ((draft.is_whole && wants_others_) || std::ranges::count(draft.trains, true) > 0) visit(draft);
      while (count > 0 && !pending_[count - 1]) --count;
    }
  }

 private:
  // The text of the first messages. If it ends in an answer to train, that is as the model would generate it.
  Turns compose(Heap& heap, size_t count) const {
    const size_t last = count - 1;
    Turns turns(dialect_.render(heap, transcript_, style_.forms, {.messages = count}), messages_);
    if (!pending_[last]) return turns;
    if (messages_[last].has_thought() && style_.can_insert_thought && lacks_thought(turns, last)) {
      turns = with_thought(heap, count);
    }
    const Answer answer = turns.answer(last, style_.turn);
    if (!answer.doubt.empty() || !answer.stop.empty() || style_.answer_stops.empty()) return turns;
    jinja::Writer out(heap);
    out.write(turns.output().substring(0, answer.span.end));
    out.write(messages_[last].has_calls ? style_.call_stop : style_.answer_stops.front(),
              {.turn = static_cast<int32_t>(last)});
    return {out.value(), messages_};
  }

  bool lacks_thought(const Turns& turns, size_t message) const {
    return style_.forms.thought == Forms::Thought::removed ||
           Proof(transcript_, turns).of(message).lost_thought != nullptr;
  }

  // Puts the last answer's thought back after its header, in place of any empty one.
  Turns with_thought(Heap& heap, size_t count) const {
    const auto last = static_cast<int32_t>(count - 1);
    const Message& message = messages_[last];
    Turns turns(dialect_.render(heap, transcript_, style_.forms, {.messages = count, .with_last_thought = false}),
                messages_);
    const Answer answer = turns.answer(last, style_.turn);
    if (!answer.doubt.empty()) return turns;
    jinja::Writer out(heap);
    out.write(turns.output().substring(0, answer.span.begin));
    if (style_.forms.thought == Forms::Thought::removed && message.tagged.text().starts_with(kThinkOpen)) {
      out.write(message.tagged, last);
    } else {
      out.write(style_.thought_open, {.turn = last});
      out.write(message.thought, last);
      out.write(style_.thought_close, {.turn = last});
    }
    const size_t rest = answer.span.begin + empty_thought_size(turns.text_of(answer.span), style_);
    out.write(turns.output().substring(rest, turns.text().size()));
    return {out.value(), messages_};
  }

  Draft judge(const Turns& turns, size_t count) {
    const Proof proof(transcript_, turns);
    Draft draft{turns, std::vector<Answer>(count), std::vector<bool>(count), count == messages_.size()};
    require(proof.of_tools().lost);
    size_t context_end = proof.of_tools().end;
    bool round_is_abridged = false;  // it lacks a thought or a result that the model would have seen
    for (size_t at = 0; at < count; ++at) {
      const Arrival& arrival = proof.of(at);
      if (messages_[at].is_answer()) draft.answers[at] = turns.answer(at, style_.turn);
      if (messages_[at].role == Role::user) round_is_abridged = false;
      if (arrival.lost != nullptr && precedes_earlier_answer(at, count)) {
        round_is_abridged = true;
      } else if (!messages_[at].is_answer() || !wanted_[at]) {
        require(messages_[at].is_answer() ? arrival.lost : arrival.any_lost());
        context_end = std::max(context_end, arrival.end);
      } else if (pending_[at]) {
        const std::string_view fault = fault_of(turns, at, draft.answers[at], context_end);
        if (at + 1 == count) {
          require(arrival.any_lost());
          if (!fault.empty()) refuse_turn(at, fault);
        }
        draft.trains[at] = at + 1 == count || (fault.empty() && arrival.any_lost() == nullptr && !round_is_abridged);
        pending_[at] = !draft.trains[at];
      }
      if (arrival.lost_thought != nullptr && style_.forms.thought != Forms::Thought::removed) round_is_abridged = true;
    }
    return draft;
  }

  // Whether a message is a result whose answer can still get a shorter sample, which would have to show it.
  bool precedes_earlier_answer(size_t message, size_t count) const {
    size_t next = message;
    while (next < count && messages_[next].role == Role::tool) ++next;
    return next > message && next + 1 < count && pending_[next];
  }

  std::string_view fault_of(const Turns& turns, size_t message, const Answer& answer, size_t context_end) const {
    if (!answer.doubt.empty()) return answer.doubt;
    if (answer.stop.empty()) return "ends it with no token, and the tokenizer has no EOS";
    if (answer.goes_on) return "writes some of it after the stop token";
    if (context_end > answer.span.begin) return "writes the tools or an earlier message after it";
    if (follows_closed_thought(turns, message)) {
      return "has turned reasoning off before its thought, which `chat_template_kwargs` may change";
    }
    return {};
  }

  bool follows_closed_thought(const Turns& turns, size_t message) const {
    const std::optional<ByteSpan> own = turns.own_text(message);
    if (!own || jinja::trim_start(messages_[message].thought.text()).empty()) return false;
    std::string_view before = jinja::trim_end(turns.text().substr(0, own->begin));
    if (before.ends_with(kThinkOpen)) before = jinja::trim_end(before.substr(0, before.size() - kThinkOpen.size()));
    if (!before.ends_with(kThinkClose)) return false;
    const auto piece = std::ranges::lower_bound(turns.pieces(), before.size(), {}, &Turns::Piece::end);
    return piece->origin.source == jinja::Origin::nobody;
  }

  void require(const Essential* lost) const {
    if (lost != nullptr) refuse_left_out(transcript_, *lost);
  }

  const Dialect& dialect_;
  const Style& style_;
  const Transcript& transcript_;
  const std::vector<Message>& messages_;
  const std::vector<bool>& wanted_;
  std::vector<bool> pending_;  // the wanted answers that no sample has trained yet
  bool wants_others_ = false;
};

}  // namespace

void for_each_draft(const Dialect& dialect, const Style& style, const Transcript& transcript,
                    const std::vector<bool>& wanted, const std::function<void(const Draft&)>& visit) {
  Drafter(dialect, style, transcript, wanted).run(visit);
}

}  // namespace longhaul::text
