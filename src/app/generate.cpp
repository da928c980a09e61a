#include <unistd.h>

#include <cstdlib>
#include <iostream>
#include <optional>
#include <utility>

#include "longhaul/app/commands.hpp"
#include "longhaul/cluster/agree.hpp"
#include "longhaul/data/samples.hpp"
#include "longhaul/generate/records.hpp"
#include "longhaul/generate/terminal.hpp"
#include "longhaul/train/hardware.hpp"

#include "app/arguments.hpp"
#include "app/named_model.hpp"

namespace longhaul::app {
namespace {

constexpr int64_t kUsualBatch = 16;

generate::Options take_options(CommandLine& line) {
  const generate::Options options{
      .max_new_tokens = take_number<int64_t>(line, "max_new_tokens", 1, 1'000'000).value_or(256),
      .temperature = take_number(line, "temperature", 0.0, 100.0).value_or(0),
      .top_k = take_number<int64_t>(line, "top_k", 0, INT32_MAX),
      .top_p = take_number(line, "top_p", 0.0, 1.0),
      .repetition_penalty = take_number(line, "repetition_penalty", 1e-3, 1e3)};
  if (options.temperature == 0 && (options.top_k || options.top_p)) {
    refuse(options.top_k ? "--top_k" : "--top_p", " has no effect on a greedy reply; give a --temperature above 0");
  }
  return options;
}

// Nothing if the flag is not there.
std::optional<std::vector<std::string>> take_words(CommandLine& line, const std::string& name, const char* needed) {
  auto flag = line.flags.extract(name);
  if (!flag) return std::nullopt;
  if (flag.mapped().empty()) refuse("--", name, " needs ", needed);
  return std::move(flag.mapped());
}

}  // namespace

bool generates_for_records(const CommandLine& line) {
  return !line.flags.contains("prompt") &&
         (line.flags.contains("val_dataset") || line.flags.contains("dataset") || line.flags.contains("to"));
}

ExitCode generate(CommandLine line) {
  const generate::Options options = take_options(line);
  const auto prompt = take_words(line, "prompt", "a text");
  const auto images = take_words(line, "image", "the path of a picture").value_or(std::vector<std::string>());
  for (const char* flag : {"to", "max_batch_size"}) {
    if (line.flags.contains(flag))
      refuse("--", flag, " is for a file of chats; give --val_dataset FILE, and no --prompt");
  }
  const bool is_typed = isatty(STDIN_FILENO) != 0;
  if (!prompt && !is_typed && std::cin.peek() == std::char_traits<char>::eof()) {
    refuse("there is nothing to reply to; give --prompt TEXT or --val_dataset FILE, or run it on a terminal");
  }
  const NamedModel model(std::move(line), NamedModel::Purpose::generating);
  const auto device = kernels::open_device({model.config().device, 0, cluster::threads_when_alone()});
  generate::Replier replier(model.config(), model.weights(), options, *device);
  if (prompt) {
    generate::answer_prompt(replier, prompt->front(), images, std::cout);
  } else {
    generate::converse(replier, images, std::cin, is_typed, std::cout);
  }
  return ExitCode::finished;
}

ExitCode generate_for_records(CommandLine line, const cluster::Cluster& cluster) {
  const cluster::Communicator& world = cluster.world();
  generate::Options options;
  int64_t batch = 0;
  std::optional<std::filesystem::path> to;
  std::optional<NamedModel> model;
  cluster::agree(world, "finding the model", [&] {
    options = take_options(line);
    batch = take_number<int64_t>(line, "max_batch_size", 1, generate::Predictor::kTokensAtOnce).value_or(kUsualBatch);
    if (const auto words = take_words(line, "to", "the name of a file")) to = words->front();
    // Open MPI's mpirun now and then drops a part of a line from long output that it forwards.
    if (!to && (world.size() > 1 || std::getenv("OMPI_COMM_WORLD_LOCAL_RANK") != nullptr)) {
      refuse("give --to FILE: a launcher may lose parts of the lines that it forwards from standard output");
    }
    if (line.flags.contains("image")) refuse("--image is for --prompt; a record names its own pictures");
    validate_on_dataset(line);
    if (line.flags.contains("val_dataset")) line.flags["split_dataset_ratio"] = {"0"};
    model.emplace(std::move(line), NamedModel::Purpose::generating, world.rank(), world.size());
    if (!data::has_validation(model->config())) refuse("val_dataset is not set; give the chats to reply to");
  });
  model->check_ranks_agree(world);
  const longhaul::train::Hardware hardware(model->config(), cluster);
  std::optional<generate::Replier> replier;
  cluster::agree(world, "reading the model",
                 [&] { replier.emplace(model->config(), model->weights(), options, *hardware.device); });
  generate::answer_records(*replier, batch, to, world);
  return ExitCode::finished;
}

}  // namespace longhaul::app
