#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "data/records/pictures.hpp"

namespace longhaul::data::records {

// Collects messages in the form that templates take, from turns in the forms that datasets have.
class Conversation {
 public:
  // A list of turns, each a role with its content or a question with its answer.
  void add_turns(const Json& turns);
  void add(std::string_view role, const Json& content);

  // Makes the messages so far a prompt, whose answers are given and not to be learned.
  void end_prompt();
  // Gives the last message this reasoning, unless it is empty.
  void set_reasoning(const std::string& reasoning);
  // Puts a system message first, if there is none.
  void default_system(const Json& content);
  void remark(std::string reason, std::string detail);

  const Json& messages() const { return messages_; }
  std::vector<PicturePart> take_pictures() { return std::exchange(pictures_, {}); }
  Chat as_chat() &&;  // without tools and pictures

 private:
  void add_turn(const Json& turn);
  void add_exchange(const Json& turn);
  void add_message(const std::string& role, const Json& turn);
  void add_call_turn(const Json& turn);
  void add_calls(const Json& calls, const Mark& outer);
  void push(std::string_view role, std::string text, std::vector<PicturePart> pictures = {});

  Json messages_ = Json::array();
  Chat chat_;  // all but the messages
  std::vector<PicturePart> pictures_;
};

}  // namespace longhaul::data::records
