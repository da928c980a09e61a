#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "longhaul/text/tokenizer.hpp"

namespace longhaul::text {

// The named special tokens of a model directory, as text; empty where it has none.
struct SpecialTokens {
  std::string bos, eos, pad, unk;
};
SpecialTokens read_special_tokens(const std::filesystem::path& model_directory);

// The model's own chat template, wherever its directory keeps it.
std::optional<std::string> read_chat_template(const std::filesystem::path& model_directory);
// The second template that a few models have, for conversations with tools.
std::optional<std::string> read_tool_use_template(const std::filesystem::path& model_directory);

struct EncodedChat {
  std::vector<int32_t> ids;  // as transformers tokenizes the rendered chat
  // For each token, the index of the assistant message whose content or end-of-turn token it is; else -1.
  std::vector<int32_t> message_of;
  // For each token, the index of the system, user or tool message whose own text it holds; else -1.
  std::vector<int32_t> other_message_of;
  // For each token, whether it lies within an empty `<think></think>` that starts an assistant message.
  std::vector<bool> in_empty_think;

  std::vector<int32_t> left_out;  // the messages with content of which the template wrote nothing
  bool shows_tools = false;       // whether it wrote any of the tools
};

// Renders a conversation with a Jinja chat template and finds the assistant's tokens in it.
// Const methods may run on many threads at once.
class ChatEncoder {
 public:
  // `tokenizer` must outlive the encoder. Refuses a template that does not parse.
  ChatEncoder(const Tokenizer& tokenizer, const std::string& template_source, const SpecialTokens& special,
              const std::optional<std::string>& tool_use_source = std::nullopt);
  ~ChatEncoder();

  // `messages` and `tools` are JSON arrays as apply_chat_template takes them; `tools` may be empty text.
  // A conversation that the template rejects is an InputError.
  std::string render(std::string_view messages, std::string_view tools, bool add_generation_prompt) const;
  EncodedChat encode(std::string_view messages, std::string_view tools) const;

  // The token with which the template closes an assistant's turn, if it uses one.
  std::optional<int32_t> end_of_turn() const;

 private:
  struct Parts;
  std::unique_ptr<const Parts> parts_;
};

}  // namespace longhaul::text
