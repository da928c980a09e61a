#include "longhaul/base/hash.hpp"

#include <xxhash.h>

#include <cerrno>
#include <fstream>
#include <iomanip>
#include <system_error>
#include <vector>

#include "longhaul/base/error.hpp"

namespace longhaul {

Hasher::Hasher() : state_(XXH3_createState(), [](void* state) { XXH3_freeState(static_cast<XXH3_state_t*>(state)); }) {
  if (!state_) throw std::bad_alloc();
  XXH3_128bits_reset(static_cast<XXH3_state_t*>(state_.get()));
}

Hasher& Hasher::bytes(const void* data, size_t size) {
  XXH3_128bits_update(static_cast<XXH3_state_t*>(state_.get()), data, size);
  return *this;
}

Hasher& Hasher::field(std::string_view text) {
  const uint64_t size = text.size();
  return bytes(&size, sizeof size).bytes(text.data(), text.size());
}

std::string Hasher::hex() const {
  const XXH128_hash_t digest = XXH3_128bits_digest(static_cast<XXH3_state_t*>(state_.get()));
  return str(std::hex, std::setfill('0'), std::setw(16), digest.high64, std::setw(16), digest.low64);
}

std::string hash_file(const std::filesystem::path& file) {
  std::ifstream in(file, std::ios::binary);
  Hasher hasher;
  std::vector<char> piece(1U << 20U);
  while (in) {
    in.read(piece.data(), std::ssize(piece));
    hasher.bytes(piece.data(), in.gcount());
  }
  if (!in.eof()) throw std::system_error(errno, std::generic_category(), "cannot read " + file.string());
  return hasher.hex();
}

uint64_t hash64(std::string_view text) { return XXH3_64bits(text.data(), text.size()); }

}  // namespace longhaul
