#include "text/tokenizer/decoders.hpp"

#include <charconv>

#include "longhaul/base/text.hpp"

namespace longhaul::text::bpe {
namespace {

// A token outside the byte alphabet, as added ones may be, stands for itself.
std::string bytes_of(const std::string& token) {
  std::string bytes;
  for (size_t at = 0; at < token.size();) {
    const auto [code, size] = character_at(token, at);
    const std::optional<char> byte = letter_byte(code);
    if (!byte) return token;
    bytes += *byte;
    at += size;
  }
  return bytes;
}

std::optional<char> fallback_byte(const std::string& token) {
  if (token.size() != 6 || !token.starts_with("<0x") || !token.ends_with('>')) return std::nullopt;
  unsigned char byte = 0;
  const bool parsed = std::from_chars(&token[3], &token[5], byte, 16).ptr == &token[5];
  return parsed ? std::optional(static_cast<char>(byte)) : std::nullopt;
}

std::string replaced(const std::string& text, const Pattern& pattern, std::string_view content) {
  std::string result;
  size_t done = 0;
  pattern.for_each_match(text, [&](Span match) {
    result.append(text, done, match.begin - done).append(content);
    done = match.end;
  });
  return result.append(text, done);
}

}  // namespace

void decode_byte_level(std::vector<std::string>& parts) {
  std::string bytes;
  for (const std::string& part : parts) bytes += bytes_of(part);
  parts = {with_replacement_characters(bytes)};
}

void decode_byte_fallback(std::vector<std::string>& parts) {
  std::vector<std::string> decoded;
  std::string bytes;
  const auto flush = [&] {
    if (first_invalid_byte(bytes)) {
      decoded.resize(decoded.size() + bytes.size(), "\uFFFD");
    } else if (!bytes.empty()) {
      decoded.push_back(bytes);
    }
    bytes.clear();
  };
  for (std::string& part : parts) {
    if (const std::optional<char> byte = fallback_byte(part)) {
      bytes += *byte;
    } else {
      flush();
      decoded.push_back(std::move(part));
    }
  }
  flush();
  parts = std::move(decoded);
}

void fuse(std::vector<std::string>& parts) { parts = {join(parts, "")}; }

Decoder replace_decoder(Pattern pattern, std::string content) {
  return [pattern = std::move(pattern), content = std::move(content)](std::vector<std::string>& parts) {
    for (std::string& part : parts) part = replaced(part, pattern, content);
  };
}

Decoder strip_decoder(std::string content, size_t from_start, size_t from_end) {
  return [content = std::move(content), from_start, from_end](std::vector<std::string>& parts) {
    for (std::string& part : parts) {
      for (size_t count = 0; count < from_start && part.starts_with(content); ++count) part.erase(0, content.size());
      for (size_t count = 0; count < from_end && part.ends_with(content); ++count)
        part.resize(part.size() - content.size());
    }
  };
}

Decoder metaspace_decoder(const std::string& replacement, bool was_prepended) {
  return [pattern = Pattern::literal(replacement), was_prepended](std::vector<std::string>& parts) {
    for (size_t index = 0; index < parts.size(); ++index) {
      parts[index] = replaced(parts[index], pattern, index == 0 && was_prepended ? "" : " ");
    }
  };
}

}  // namespace longhaul::text::bpe
