#include "longhaul/plan/layout.hpp"

#include <algorithm>
#include <array>

#include "longhaul/base/text.hpp"
#include "longhaul/plan/nodes.hpp"

namespace longhaul {

const StagePlan& Layout::fullest() const {
  return *std::ranges::max_element(stages, {}, [](const StagePlan& plan) { return plan.memory.total(); });
}

Layout Layout::of_frozen_model() const {
  Layout other = *this;
  other.offload_activations = other.offload_optimizer = false;
  for (StagePlan& plan : other.stages) {
    plan = {.stage = plan.frozen_stage, .keep = std::vector(plan.frozen_stage.layers(), Keep::input)};
  }
  return other;
}

std::string Layout::describe() const {
  std::vector<std::string> offloaded;
  if (offload_optimizer) offloaded.emplace_back("optimizer");
  if (offload_activations) offloaded.emplace_back("activations");
  return str(mesh.describe(), ", ZeRO ", zero_stage,
             offloaded.empty() ? "" : str(", ", join(offloaded, " and "), " offloaded"), describe_traffic(*this));
}

std::vector<std::pair<std::string, std::string>> Layout::keys() const {
  std::vector<std::pair<std::string, std::string>> keys{
      {"sequence_parallel_size", str(mesh.sequence_size())},
      {"context_parallel_size", str(mesh.size(Axis::ring))},
      {"tensor_model_parallel_size", str(mesh.size(Axis::tensor))},
      {"pipeline_model_parallel_size", str(mesh.size(Axis::pipeline))},
      {"expert_model_parallel_size", str(mesh.experts)},
      {"zero_stage", str(zero_stage)},
      {"offload_activations", offload_activations ? "true" : "false"},
      {"offload_optimizer", offload_optimizer ? "true" : "false"}};
  if (nodes.dense.nodes > 1) keys.emplace_back("between_nodes", str('"', name_of(nodes.crossing), '"'));
  if (mesh.size(Axis::pipeline) > 1) keys.emplace_back("pipeline_overlap", overlaps_pipeline ? "true" : "false");
  return keys;
}

std::string describe_traffic(const Layout& layout) {
  const char* crossing =
      std::array{"", ", summed by node", ", crossing nodes once a step"}[static_cast<size_t>(layout.nodes.crossing)];
  return str(crossing, layout.overlaps_pipeline ? ", stages overlapped" : "");
}

RunConfig with_layout(RunConfig run, const Layout& layout) {
  run.sequence_parallel_size = layout.mesh.sequence_size();
  run.context_parallel_size = layout.mesh.size(Axis::ring);
  run.tensor_model_parallel_size = layout.mesh.size(Axis::tensor);
  run.pipeline_model_parallel_size = layout.mesh.size(Axis::pipeline);
  run.expert_model_parallel_size = layout.mesh.experts;
  if (layout.mesh.shard_size() > 1) run.zero_stage = layout.zero_stage;  // else any stage comes to the same
  run.offload_activations = layout.offload_activations;
  run.offload_optimizer = layout.offload_optimizer;
  if (layout.nodes.dense.nodes > 1) run.between_nodes = name_of(layout.nodes.crossing);
  if (layout.mesh.size(Axis::pipeline) > 1) run.pipeline_overlap = layout.overlaps_pipeline;
  if (!layout.batch.joined) run.micro_batch_size = layout.batch.micro;
  return run;
}

std::string describe_recomputation(const StagePlan& plan) {
  std::vector<std::string> parts;
  const auto add = [&](const std::vector<Keep>& keep, const char* kind) {
    const int64_t partly = std::ranges::count(keep, Keep::attention), wholly = std::ranges::count(keep, Keep::input);
    if (partly + wholly == 0) return;
    parts.push_back(str(partly + wholly, " of ", counted(std::ssize(keep), kind), ", ", partly,
                        " of them with attention's output kept"));
  };
  add(plan.keep, "layer");
  add(plan.tower_keep, "tower block");
  return parts.empty() ? "no recomputation" : "recomputing " + join(parts, ", and ");
}

}  // namespace longhaul
