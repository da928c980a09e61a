#include "longhaul/app/model_facts.hpp"

#include "longhaul/arch/model_spec.hpp"
#include "longhaul/rundir/begun_model.hpp"
#include "longhaul/weights/initial.hpp"

#include "train/inputs.hpp"

namespace longhaul::app {

RunConfig load_resolved_config(const CommandLine& line) { return weights::resolve_adapter_base(load_config(line)); }

data::ModelFacts read_model_facts(const RunConfig& config) {
  const rundir::BegunModel begun = rundir::begun_model(config);
  const std::filesystem::path directory = train::model_directory(config.model, begun);
  RunConfig numbered = config;
  const ModelSpec model = weights::load_model(directory, numbered);
  return data::facts_of(model, directory, train::longest_sample(config, model, train::Teacher::find(config, begun)));
}

}  // namespace longhaul::app
