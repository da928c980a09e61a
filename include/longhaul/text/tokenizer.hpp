#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace longhaul::text {

struct Encoding {
  std::vector<int32_t> ids;
  // For each token, the bytes [begin, end) of the input that it came from. Neither ever decreases.
  std::vector<size_t> begins, ends;
  std::vector<size_t> as_text;  // as given to encode
};

// A tokenizer.json BPE tokenizer, with the ids of Hugging Face's. Const methods may run on many threads at once.
class Tokenizer {
 public:
  // Reads the tokenizer files of a model directory. Refuses, by name, any part that it does not implement.
  // `new_special_tokens` are added as by transformers' add_special_tokens.
  explicit Tokenizer(const std::filesystem::path& model_directory,
                     const std::vector<std::string>& new_special_tokens = {});
  ~Tokenizer();

  // As tokenizer(text, add_special_tokens=False). An added token over one of the rising offsets `as_text` stays text.
  Encoding encode(std::string_view text, std::vector<size_t> as_text = {}) const;
  std::string decode(std::span<const int32_t> ids) const;

  // What add_special_tokens=True puts before a text.
  const std::vector<int32_t>& prefix_ids() const;

  std::optional<int32_t> id_of(std::string_view token) const;
  int32_t size() const;  // one past the highest id
  std::optional<std::string_view> token(int32_t id) const;
  bool is_special(int32_t id) const;
  std::vector<int32_t> added_ids() const;  // of the tokens that no merge makes, special or not

 private:
  struct Parts;
  std::unique_ptr<const Parts> parts_;
};

}  // namespace longhaul::text
