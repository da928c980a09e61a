#include "data/pictures/base64.hpp"

#include <openssl/evp.h>

#include <cstdint>

namespace longhaul::data::pictures {

std::string to_base64(std::string_view bytes) {
  std::string text((bytes.size() + 2) / 3 * 4 + 1, '\0');
  text.resize(EVP_EncodeBlock(reinterpret_cast<uint8_t*>(text.data()), reinterpret_cast<const uint8_t*>(bytes.data()),
                              static_cast<int>(bytes.size())));
  return text;
}

std::optional<std::string> from_base64(std::string_view text) {
  std::string digits(text);
  std::erase_if(digits, [](char letter) { return letter == '\n' || letter == '\r' || letter == ' ' || letter == '='; });
  const size_t size = digits.size() * 3 / 4;
  digits.resize((digits.size() + 3) / 4 * 4, 'A');
  std::string bytes(digits.size() / 4 * 3, '\0');
  const int written = EVP_DecodeBlock(reinterpret_cast<uint8_t*>(bytes.data()),
                                      reinterpret_cast<const uint8_t*>(digits.data()), static_cast<int>(digits.size()));
  if (written < 0) return std::nullopt;
  bytes.resize(size);
  return bytes;
}

}  // namespace longhaul::data::pictures
