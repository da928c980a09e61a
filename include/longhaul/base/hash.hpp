#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

namespace longhaul {

// XXH3-128 of a stream of bytes. It detects accidents, not attacks.
class Hasher {
 public:
  Hasher();
  Hasher& bytes(const void* data, size_t size);
  Hasher& field(std::string_view text);  // length first, so that ("ab", "c") and ("a", "bc") differ
  std::string hex() const;               // as `xxh128sum` prints it

 private:
  std::unique_ptr<void, void (*)(void*)> state_;
};

std::string hash_file(const std::filesystem::path& file);
uint64_t hash64(std::string_view text);

}  // namespace longhaul
