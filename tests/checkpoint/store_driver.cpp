// store_driver run UNTIL [--key value ...]                 one launch of the sample run; prints the step it began at
// store_driver save MODEL RUN_DIRECTORY STOP_TOKEN TEMPLATE  stores a model's weights as checkpoint-1

#include <iostream>

#include "longhaul/cluster/cluster.hpp"
#include "longhaul/io/files.hpp"
#include "longhaul/io/model_weights.hpp"

#include "sample_run.hpp"

namespace longhaul {
namespace {

void save_model(const std::vector<std::string>& words, const cluster::Communicator& world) {
  const std::filesystem::path model = words.at(1);
  const io::ModelWeights weights(model);
  const checkpoint::Manifest manifest{
      .progress = {.step = 1},
      .has_optimizer = false,
      .tensors = weights.tensors(),
      .source = {model, io::read_file(model / "config.json"), weights.dtype(), {std::stoi(words.at(3))}, words.at(4)}};
  std::vector<checkpoint::Region> regions;
  for (const TensorInfo& tensor : weights.tensors()) {
    const auto values = std::make_shared<std::vector<float>>(tensor.whole().size());
    weights.read(tensor.name, tensor.whole(), values->data());
    regions.push_back(test::region_of(tensor.name, checkpoint::Slot::weight, tensor.whole(), values));
  }
  checkpoint::Saver saver(world, words.at(2), 1);
  saver.begin(manifest, regions);
  if (const std::string error = saver.finish()->error; !error.empty()) fail(error);
}

}  // namespace
}  // namespace longhaul

int main(int argc, char** argv) {
  using namespace longhaul;
  const cluster::Cluster cluster;
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.at(0) == "save") {
    save_model(words, cluster.world());
  } else {
    const RunConfig config = load_config(split_command_line({words.begin() + 2, words.end()}));
    const int64_t start = test::launch_sample(config, std::stoi(words.at(1)), cluster.world());
    if (cluster.world().is_root()) std::cout << start << '\n';
  }
}
