#pragma once

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "longhaul/config/run_config.hpp"

// What becomes of the keys of `swift sft` and `megatron sft` that are not in the table of keys. A name that ends in *
// stands for all that start that way.
namespace longhaul::ms_swift {

// These two give other keys from within their values.
constexpr const char *kDeepSpeed = "deepspeed", *kSchedulerArguments = "lr_scheduler_kwargs";

// Their name for one of our keys, or their words for its values. Under a name of theirs, the words are the only ones.
struct Spelling {
  std::string name, key;
  std::vector<std::pair<std::string, std::string>> words;  // theirs and ours
};

// Keys that cannot change what is trained.
struct IgnoredKeys {
  std::string reason;
  std::vector<std::string> names;
};

// Keys that would change the result. They may be unset, or have a value that says what longhaul does anyway.
struct FixedKeys {
  std::vector<std::string> names, values;
  std::string advice;
  std::function<std::string(const RunConfig&)> value_given;  // one more such value, which other keys decide
};

const std::vector<Spelling>& spellings();
const std::vector<IgnoredKeys>& ignored_keys();
const std::vector<FixedKeys>& fixed_keys();

// Null for a name that the table lacks.
const Spelling* find_spelling(const std::string& name);
const IgnoredKeys* find_ignored(const std::string& name);
const FixedKeys* find_fixed(const std::string& name);

// Whether `swift sft` would refuse the key. `megatron sft` trains all the weights by default, as longhaul does.
bool is_only_megatrons(const std::string& name);

// Whether the flag of an ignored or fixed key takes several words.
bool takes_a_list(const std::string& name);

}  // namespace longhaul::ms_swift
