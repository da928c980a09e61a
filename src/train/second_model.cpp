#include "train/second_model.hpp"

#include <algorithm>

#include "longhaul/base/log.hpp"
#include "longhaul/text/same_tokenizer.hpp"

#include "data/pictures/processor.hpp"

namespace longhaul::train {

void check_same_tokens(const ModelInRole& second, const ModelInRole& first) {
  const int64_t vocabulary = second.model.vocab_size;
  for (const ModelInRole* one : {&second, &first}) {
    if (std::filesystem::exists(one->directory / "tokenizer.json")) continue;
    if (vocabulary != first.model.vocab_size) {
      refuse("its vocab_size is ", vocabulary, " and the ", first.role, "'s is ", first.model.vocab_size, ", and ",
             one->directory.string(),
             " has no tokenizer.json to show that they share a tokenizer; add its tokenizer's files");
    }
    log::info("note: ", one->directory.string(), " has no tokenizer.json, so the ", second.role,
              "'s ids are taken to be the ", first.role, "'s");
    return;
  }
  const text::Tokenizer own(first.directory, first.model.new_special_tokens);
  if (const std::optional<std::string> difference =
          text::tokenizer_difference(text::Tokenizer(second.directory, second.model.new_special_tokens), own,
                                     str("the ", second.role), str("the ", first.role))) {
    refuse("its tokenizer is not the ", first.role, "'s: ", *difference, ". Choose a ", second.role, " with the ",
           first.role, "'s tokenizer");
  }
  if (const int64_t used = std::min<int64_t>(own.size(), first.model.vocab_size); vocabulary < used) {
    refuse("its vocab_size of ", vocabulary, " leaves out some of the ", first.role, "'s ", used, " tokens");
  }
}

void drop_tower_unless_alike(ModelSpec& second, const std::filesystem::path& directory, const ModelInRole& first) {
  using data::pictures::Processor;
  if (!second.tower) return;
  try {
    if (!first.model.tower) refuse(first.model.lack_of_tower);
    if (data::pictures::read_processor_settings(directory).empty()) return;
    const RunConfig defaults = default_config();
    const Processor own(second.tower->pictures, directory, defaults);
    if (own.normalizes_as(Processor(first.model.tower->pictures, first.directory, defaults))) return;
    second.lack_of_tower = str("its processor's image_mean, image_std or rescale_factor is not the ", first.role, "'s");
  } catch (const InputError& error) {
    second.lack_of_tower = error.what();
  }
  second.tower.reset();
}

}  // namespace longhaul::train
