#include "longhaul/generate/terminal.hpp"

#include <array>
#include <iostream>
#include <optional>
#include <utility>

#include "longhaul/base/error.hpp"
#include "longhaul/base/log.hpp"
#include "longhaul/base/terminal.hpp"
#include "longhaul/data/question.hpp"

#include "base/json.hpp"
#include "base/paths.hpp"
#include "base/utf8.hpp"

namespace longhaul::generate {
namespace {

constexpr std::string_view kImageCommand = "/image ";

// A token's text depends on its neighbours, and a character can take several tokens. So the whole reply is decoded each
// time, and an unfinished character is held back.
void write_as_it_is_made(Replier& replier, Reply& reply, std::ostream& out) {
  for (size_t written = 0; reply.end == Reply::End::none;) {
    replier.advance(std::array{&reply});
    const std::string text = replier.plain_text(reply.tokens());
    if (text.size() <= written || (reply.end == Reply::End::none && text.ends_with("\uFFFD"))) continue;
    out << printable(text.substr(std::exchange(written, text.size()))) << std::flush;
  }
  out << '\n' << std::flush;
  if (reply.end == Reply::End::stop) return;
  log::info("(cut off at ", counted(replier.options().max_new_tokens, "token"), "; --max_new_tokens allows more)");
}

// A line that ends in a backslash goes on in the next.
std::optional<std::string> read_turn(std::istream& in) {
  std::optional<std::string> turn;
  for (std::string line; std::getline(in, line);) {
    if (line.find('\0') != std::string::npos) refuse("the input has zero bytes, as UTF-16 does; save it as UTF-8");
    if (line.starts_with("\uFEFF")) line.erase(0, 3);
    if (line.ends_with('\r')) line.pop_back();
    turn = turn.value_or("") + line;
    if (!line.ends_with('\\')) break;
    turn->back() = '\n';
  }
  return turn;
}

class Dialogue {
 public:
  explicit Dialogue(Replier& replier) : replier_(replier) {}

  void forget() {
    messages_ = Json::array();
    text_ = {};
  }

  // A turn that is refused leaves no trace.
  void answer(const std::string& turn, const std::vector<std::string>& images, std::ostream& out) {
    Json content = Json::array();
    for (const std::string& image : images) content.push_back({{"type", "image"}, {"image", image}});
    content.push_back({{"type", "text"}, {"text", turn}});
    Json messages = messages_;
    messages.push_back({{"role", "user"}, {"content", images.empty() ? Json(turn) : content}});
    const std::string record = Json{{"messages", messages}}.dump(-1, ' ', false, Json::error_handler_t::replace);
    const data::Question question = data::question_of({.json = record}, replier_.encoder());
    Reply reply = replier_.begin(question.prompt, question.kind, replier_.config().seed, std::exchange(text_, {}));
    write_as_it_is_made(replier_, reply, out);
    messages.push_back({{"role", "assistant"}, {"content", replier_.plain_text(reply.tokens())}});
    messages_ = std::move(messages);
    text_ = std::move(reply.text);
  }

 private:
  Replier& replier_;
  Json messages_ = Json::array();
  Text text_;
};

}  // namespace

void answer_prompt(Replier& replier, const std::string& prompt, const std::vector<std::string>& images,
                   std::ostream& out) {
  const data::RecordEncoder& encoder = replier.encoder();
  Reply reply = replier.begin(encoder.encode_prompt(prompt, images), encoder.kind_of_chats(), replier.config().seed);
  write_as_it_is_made(replier, reply, out);
}

void converse(Replier& replier, std::vector<std::string> images, std::istream& in, bool is_typed, std::ostream& out) {
  replier.encoder().stop_tokens(replier.encoder().kind_of_chats());  // which refuses a model without a template
  replier.load();
  if (is_typed) log::info("/clear begins anew, /image FILE adds a picture, \\ continues a line, /exit or Ctrl-D ends.");
  Dialogue dialogue(replier);
  while (true) {
    if (is_typed) std::cerr << "> " << std::flush;
    const std::optional<std::string> turn = read_turn(in);
    if (!turn || turn == "/exit") return;
    if (turn == "/clear") {
      dialogue.forget();
      images.clear();
    } else if (turn->starts_with(kImageCommand)) {
      images.push_back(expand_home(turn->substr(kImageCommand.size())));
    } else if (!turn->empty()) {
      try {
        dialogue.answer(with_replacement_characters(*turn), std::exchange(images, {}), out);
      } catch (const InputError& error) {
        if (!is_typed) throw;
        log::info("error: ", error.what());
      }
    }
  }
}

}  // namespace longhaul::generate
