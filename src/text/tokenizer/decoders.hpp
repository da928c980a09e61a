#pragma once

#include <functional>
#include <string>
#include <vector>

#include "text/tokenizer/pattern.hpp"

namespace longhaul::text::bpe {

// A step from tokens back to text, which is the parts joined after the last step.
using Decoder = std::function<void(std::vector<std::string>& parts)>;

void decode_byte_level(std::vector<std::string>& parts);
void decode_byte_fallback(std::vector<std::string>& parts);
void fuse(std::vector<std::string>& parts);
Decoder replace_decoder(Pattern pattern, std::string content);
Decoder strip_decoder(std::string content, size_t from_start, size_t from_end);
Decoder metaspace_decoder(const std::string& replacement, bool was_prepended);

}  // namespace longhaul::text::bpe
