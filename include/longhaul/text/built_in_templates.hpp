#pragma once

#include <string>
#include <vector>

#include "longhaul/text/chat_encoder.hpp"

namespace longhaul::text {

// A chat template for a model that has none. It renders tools, tool calls and reasoning too.
struct BuiltInTemplate {
  std::string name, source;
  std::vector<std::string> markers;  // the tokens that it writes; with none, it ends an answer with the EOS token

  // The first token that it needs and this tokenizer lacks; empty if it fits.
  std::string missing_token(const Tokenizer& tokenizer, const SpecialTokens& special) const;
};

const std::vector<BuiltInTemplate>& built_in_templates();

}  // namespace longhaul::text
