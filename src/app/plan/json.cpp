#include <array>
#include <cmath>

#include "longhaul/plan/elasticity.hpp"
#include "longhaul/plan/pipeline.hpp"
#include "longhaul/plan/timeline.hpp"
#include "longhaul/plan/trained_share.hpp"

#include "app/plan/output.hpp"

namespace longhaul::app {
namespace {

constexpr int kPlanFormatVersion = 1;
constexpr std::array kSourceNames{"estimated", "scaled", "measured"};

Json memory_json(const MemoryEstimate& memory) {
  Json json;
  for (const auto& [name, bytes] :
       std::initializer_list<std::pair<const char*, double>>{{"weights", memory.weights},
                                                             {"gradients", memory.gradients},
                                                             {"optimizer", memory.optimizer},
                                                             {"activations", memory.activations},
                                                             {"workspace", memory.workspace},
                                                             {"runtime", memory.runtime},
                                                             {"total", memory.total()},
                                                             {"offloaded", memory.offloaded},
                                                             {"save_copy", memory.snapshot}}) {
    json[name] = std::llround(bytes);
  }
  return json;
}

Json keys_json(const Layout& layout) {
  Json keys;
  for (const auto& [key, value] : layout.keys()) keys[key] = Json::parse(value);
  keys["gradient_checkpointing"] = "auto";
  return keys;
}

Json candidate_json(const Forecast& forecast, const Candidate& candidate, double time_limit) {
  const Allocation& allocation = forecast.allocation;
  const Layout& layout = candidate.layout;
  const StepTime& time = candidate.time;
  const Duration duration = forecast.duration(candidate, time_limit);
  const bool has_hours = allocation.on_gpu && duration.seconds_left;
  return {{"ranks", allocation.ranks()},
          {"nodes", allocation.nodes()},
          {"layout", layout.mesh.describe()},
          {"description", layout.describe()},
          {"keys", keys_json(layout)},
          {"data_parallel_size", layout.mesh.size(Axis::data)},
          {"expert_model_parallel_size", layout.mesh.experts},
          {"zero_stage", layout.zero_stage},
          {"global_batch_size", layout.batch.global},
          {"micro_batch_size", layout.batch.micro},
          {"gradient_accumulation_steps", layout.batch.accumulation},
          {"data_idle_share", layout.batch.idle_share},
          {"steps", or_null(forecast.steps)},
          {"recomputation", describe_recomputation(layout.fullest())},
          {"memory", memory_json(candidate.memory)},
          {"total_bytes", std::llround(candidate.memory.total())},
          {"spare_bytes", std::llround(kUsableShare * allocation.device_memory - candidate.memory.total())},
          {"host_bytes_per_node", std::llround(candidate.node_bytes)},
          {"fits", candidate.fits},
          {"bytes_sent_per_step", std::llround(time.bytes_sent)},
          {"speed", kSourceNames.at(static_cast<size_t>(duration.source))},
          {"step_seconds", duration.step_seconds},
          {"estimated_seconds",
           {{"compute", time.compute},
            {"recomputation", time.recomputation},
            {"communication", time.communication},
            {"offloading", time.offloading},
            {"idle", time.idle}}},
          {"seconds_left", or_null(duration.seconds_left)},
          {"gpu_hours", has_hours ? Json(*duration.seconds_left / 3600 * allocation.ranks()) : Json()},
          {"allocations", or_null(duration.allocations)}};
}

void add_pipeline(Json& json, const Layout& layout) {
  std::vector<Stage> stages;
  for (const StagePlan& plan : layout.stages) {
    stages.push_back(plan.stage);
    json["layers_by_stage"].push_back(plan.stage.layers());
  }
  json["pipeline_idle_share"] = pipeline_idle_share(stages, layout.batch.accumulation);
}

void add_stream_and_elasticity(Json& json, const Workload& work, const BatchSize& batch) {
  if (work.run.streaming) {
    const Timeline timeline(work.run, std::nullopt, batch.global);
    json["stream"] = {{"length", timeline.describe()}, {"epochs", or_null(timeline.stream_passes())}};
  }
  if (const std::optional<Elasticity> elastic = read_elasticity(work.run.elasticity)) {
    json["elasticity"] = {{"valid_gpus", elastic->even_counts},
                          {"min_data_ranks", elastic->fewest},
                          {"max_data_ranks", elastic->most},
                          {"micro_batch_size", batch.micro},
                          {"gradient_accumulation_steps", batch.accumulation}};
  }
}

}  // namespace

Json table_row(const Forecast& forecast, double time_limit) {
  return candidate_json(forecast, forecast.choice.taken(), time_limit);
}

Json refused_row(const Allocation& allocation, const std::string& refusal) {
  return {{"ranks", allocation.ranks()}, {"nodes", allocation.nodes()}, {"fits", false}, {"refusal", refusal}};
}

Json plan_json(const Forecast& forecast, double time_limit) {
  const Workload& work = forecast.work;
  const Allocation& allocation = forecast.allocation;
  const LayoutChoice& choice = forecast.choice;
  const GpuModel* gpu = forecast.machine.gpu();
  const std::optional<double>& host = allocation.host_memory;
  Json json{{"format_version", kPlanFormatVersion},
            {"device", work.on_gpu ? "cuda" : "cpu"},
            {"gpu", gpu != nullptr ? Json(gpu->name) : Json()},
            {"parameters", work.model.parameters()},
            {"active_parameters", active_parameters(work.model)},
            {"trained_parameters", work.trained_parameters()},
            {"row_tokens", work.rows.longest},
            {"steps_done", forecast.job.past.steps_done},
            {"checkpoint_bytes", forecast.job.checkpoint_bytes()},
            {"device_memory", std::llround(allocation.device_memory)},
            {"host_memory", host ? Json(std::llround(*host * allocation.most_ranks_on_a_node())) : Json()},
            {"time_limit_seconds", time_limit},
            {"reason", choice.reason}};
  json.update(table_row(forecast, time_limit));
  if (const auto& frozen = work.frozen)
    json["frozen_model"] = {{"role", frozen->role}, {"parameters", frozen->model.parameters()}};
  add_pipeline(json, choice.taken().layout);
  add_stream_and_elasticity(json, work, choice.taken().layout.batch);
  json["misfit"] = choice.taken().fits ? Json() : Json(describe_misfit(work, allocation, choice));
  const std::optional<Candidate> suggestion = forecast.suggestion();
  json["suggestion"] = suggestion ? candidate_json(forecast, *suggestion, time_limit) : Json();
  json["alternatives"] = Json::array();
  for (size_t index = 1; index < choice.candidates.size(); ++index) {
    json["alternatives"].push_back(candidate_json(forecast, choice.candidates[index], time_limit));
  }
  return json;
}

}  // namespace longhaul::app
