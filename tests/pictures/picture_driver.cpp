// Takes longhaul's keys, and writes what the tower would get of each picture of the dataset: the count of values as an
// int64, and the values as float32. tests/e2e/test_pictures.py compares them with transformers'.
#include <iostream>

#include "longhaul/data/picture_loader.hpp"
#include "longhaul/data/samples.hpp"

int main(int count, char** arguments) {
  using namespace longhaul;
  const RunConfig config = load_config(split_command_line({arguments + 1, arguments + count}));
  const ModelSpec model = load_model_spec(config.model, config);
  const data::ModelFacts facts = data::facts_of(model, config.model, model.max_positions);
  const data::PictureDecoder decode = data::picture_decoder(config, facts);
  const int64_t area = int64_t{facts.pictures->patch} * facts.pictures->patch;
  data::for_each_sample(config, facts, 1, [&](data::Sample&& sample, const std::string&) {
    for (const Picture& picture : sample.pictures) {
      const Patches patches = decode(picture);
      const int64_t size = std::ssize(patches.levels);
      std::vector<float> values(size);
      for (int64_t at = 0; at < size; ++at) {
        const int64_t channel = at / area % 3;
        values[at] = static_cast<float>(patches.levels[at]) * patches.scale[channel] + patches.shift[channel];
      }
      std::cout.write(reinterpret_cast<const char*>(&size), sizeof(size));
      std::cout.write(reinterpret_cast<const char*>(values.data()), size * int64_t{sizeof(float)});
    }
    return true;
  });
}
