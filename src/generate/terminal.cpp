#include "longhaul/generate/terminal.hpp"

#include <array>
#include <atomic>
#include <csignal>
#include <filesystem>
#include <iostream>
#include <optional>
#include <utility>

#include "longhaul/base/error.hpp"
#include "longhaul/base/log.hpp"
#include "longhaul/base/terminal.hpp"
#include "longhaul/base/text.hpp"
#include "longhaul/data/question.hpp"

#include "base/json.hpp"
#include "base/paths.hpp"
#include "base/utf8.hpp"

namespace longhaul::generate {
namespace {

constexpr std::string_view kImageCommand = "/image";
constexpr std::string_view kCommands =
    "/clear begins anew, /image FILE adds a picture, \\ continues a line, Ctrl-C stops a reply, /exit or Ctrl-D ends.";
constexpr size_t kLongestTypedLine = 4095;  // Linux drops what is typed or pasted beyond it

// While one lives, Ctrl-C only asks for the reply to end. A second Ctrl-C does what it did before.
class CtrlC {
 public:
  CtrlC() {
    sigaction(SIGINT, nullptr, &before_);
    if (before_.sa_handler != SIG_IGN) std::signal(SIGINT, note);
  }
  CtrlC(const CtrlC&) = delete;
  CtrlC& operator=(const CtrlC&) = delete;
  ~CtrlC() {
    sigaction(SIGINT, &before_, nullptr);
    was_pressed_ = false;
  }

  static bool was_pressed() { return was_pressed_; }

 private:
  static void note(int /*signal*/) {
    was_pressed_ = true;
    sigaction(SIGINT, &before_, nullptr);
  }

  static inline struct sigaction before_ = {};
  static inline std::atomic<bool> was_pressed_ = false;
};

// A token's text depends on its neighbours, and a character can take several tokens. So the whole reply is decoded each
// time, and an unfinished character is held back.
void write_as_it_is_made(Replier& replier, Reply& reply, std::ostream& out) {
  for (size_t written = 0; reply.end == Reply::End::none && !CtrlC::was_pressed();) {
    replier.advance(std::array{&reply});
    const std::string text = replier.plain_text(reply.tokens());
    if (text.size() <= written || (reply.end == Reply::End::none && text.ends_with("\uFFFD"))) continue;
    out << printable(text.substr(std::exchange(written, text.size()))) << std::flush;
  }
  out << '\n' << std::flush;
  if (reply.end != Reply::End::length) return;
  log::info("(cut off at ", counted(replier.options().max_new_tokens, "token"), "; --max_new_tokens allows more)");
}

// A line that ends in a backslash goes on in the next.
std::optional<std::string> read_turn(std::istream& in, bool is_typed) {
  std::optional<std::string> turn;
  for (std::string line; std::getline(in, line);) {
    if (line.find('\0') != std::string::npos) refuse("the input has zero bytes, as UTF-16 does; save it as UTF-8");
    if (is_typed && line.size() >= kLongestTypedLine) {
      refuse("the terminal cuts a line at ", with_commas(kLongestTypedLine),
             " bytes; divide it with \\, or give it as --prompt");
    }
    if (line.starts_with("\uFEFF")) line.erase(0, 3);
    if (line.ends_with('\r')) line.pop_back();
    turn = turn.value_or("") + line;
    if (!line.ends_with('\\')) break;
    turn->back() = '\n';
  }
  return turn;
}

// A terminal puts quotes around a file that is dropped on it.
std::string picture_named(std::string_view words) {
  const bool is_quoted = words.size() > 1 && words.front() == words.back() && words.find_first_of("'\"") == 0;
  std::string path = expand_home(std::string(is_quoted ? words.substr(1, words.size() - 2) : words));
  if (path.empty()) refuse(kImageCommand, " needs the path of a picture");
  if (!std::filesystem::is_regular_file(examine_path(path))) refuse(kImageCommand, ": there is no file ", path);
  return path;
}

bool looks_like_a_command(std::string_view word) {
  return word.starts_with('/') && word.find_first_not_of("abcdefghijklmnopqrstuvwxyz?", 1) == std::string_view::npos;
}

class Dialogue {
 public:
  explicit Dialogue(Replier& replier) : replier_(replier) {}

  void forget() {
    messages_ = Json::array();
    text_ = {};
  }

  // A turn that is refused leaves no trace. A reply that is interrupted counts as far as it got.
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
  if (is_typed) log::info(kCommands);
  Dialogue dialogue(replier);
  while (true) {
    if (is_typed) std::cerr << "> " << std::flush;
    try {
      const std::optional<std::string> turn = read_turn(in, is_typed);
      if (!turn) break;
      const std::string_view words = trimmed(*turn), first = words.substr(0, words.find_first_of(" \t"));
      if (words == "/exit") return;
      if (words == "/clear") {
        dialogue.forget();
        images.clear();
      } else if (first == kImageCommand) {
        images.push_back(picture_named(trimmed(words.substr(first.size()))));
      } else if (is_typed && looks_like_a_command(words)) {
        log::info(kCommands);
      } else if (!words.empty()) {
        std::optional<CtrlC> ctrl_c;
        if (is_typed) ctrl_c.emplace();
        dialogue.answer(with_replacement_characters(*turn), std::exchange(images, {}), out);
      }
    } catch (const InputError& error) {
      if (!is_typed) throw;
      log::info("error: ", error.what());
    }
  }
  if (is_typed) std::cerr << '\n';  // Ctrl-D leaves the cursor after the prompt
}

}  // namespace longhaul::generate
