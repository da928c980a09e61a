// For the comparison with transformers: answers each JSON line of standard input with one on standard output.
#include <iostream>
#include <map>

#include "longhaul/base/error.hpp"
#include "longhaul/text/chat_encoder.hpp"

#include "base/json.hpp"

namespace {

using longhaul::Json;
namespace text = longhaul::text;

// `messages` and `tools` are JSON text, so that they reach the encoder as they were written.
void answer(const Json& request, const text::Tokenizer& tokenizer, Json& reply) {
  const std::string model = request.at("model"), messages = request.at("messages"), tools = request.at("tools");
  const bool has_template = request.at("template").is_string();
  const text::ChatEncoder encoder(
      tokenizer, has_template ? request.at("template").get<std::string>() : text::read_chat_template(model).value(),
      text::read_special_tokens(model), has_template ? std::nullopt : text::read_tool_use_template(model));
  reply["text"] = encoder.render(messages, tools, request.at("prompt"));
  const text::EncodedChat chat = encoder.encode(messages, tools);
  reply["ids"] = chat.ids;
  reply["message_of"] = chat.message_of;
  reply["end_of_turn"] = encoder.end_of_turn().value_or(-1);
}

}  // namespace

int main() {
  std::map<std::string, text::Tokenizer> tokenizers;
  for (std::string line; std::getline(std::cin, line);) {
    const Json request = Json::parse(line);
    const std::string model = request.at("model");
    Json reply = Json::object();
    try {
      answer(request, tokenizers.try_emplace(model, model).first->second, reply);
    } catch (const longhaul::InputError& error) {
      reply["error"] = error.what();
    }
    std::cout << reply.dump() << '\n';
  }
}
