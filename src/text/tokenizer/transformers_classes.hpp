#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "base/json.hpp"

// What transformers' AutoTokenizer decides from tokenizer_config.json (`settings`) and config.json.
namespace longhaul::text::bpe {

enum class Class { plain, gpt2, qwen2, qwen3_5, llama, gemma };  // plain takes tokenizer.json as it stands

inline bool is_qwen(Class kind) { return kind == Class::qwen2 || kind == Class::qwen3_5; }

std::optional<Class> find_class(std::string_view name);  // by a value of tokenizer_class

// bos_token and its kin, where the files leave them out.
Json default_tokens(Class kind);

Class choose_class(const Json& settings, const Json& model_config);

// The tokenizer_class with which the same is chosen where there is no config.json; empty if `settings` already has it.
std::string class_to_state(const Json& settings, const Json& model_config);

// Whether the releases of transformers 5 differ on which class this type of model gets, unless the files state it.
bool must_state_class(const Json& model_config);

// Whether `fix_mistral_regex` is set and takes effect.
bool fixes_mistral_pattern(const Json& settings, const Json& model_config, size_t vocabulary_size);

}  // namespace longhaul::text::bpe
