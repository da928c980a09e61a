#include "longhaul/app/model_facts.hpp"

#include "longhaul/config/model_config.hpp"
#include "longhaul/io/hub_cache.hpp"
#include "longhaul/train/sources.hpp"

namespace longhaul::app {

RunConfig load_resolved_config(const CommandLine& line) { return train::resolve_adapter_base(load_config(line)); }

data::ModelFacts read_model_facts(const RunConfig& config) {
  const std::filesystem::path directory = io::find_model(config.model);
  const ModelConfig model = load_model_config(directory, config);
  return {directory, model.vocab_size, max_length_of(config, model)};
}

}  // namespace longhaul::app
