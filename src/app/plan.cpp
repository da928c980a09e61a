#include <iomanip>
#include <iostream>

#include "longhaul/app/commands.hpp"
#include "longhaul/app/model_facts.hpp"
#include "longhaul/arch/tuning.hpp"
#include "longhaul/base/log.hpp"
#include "longhaul/base/terminal.hpp"
#include "longhaul/cluster/agree.hpp"
#include "longhaul/data/dataset.hpp"
#include "longhaul/kernels/device.hpp"
#include "longhaul/plan/choose.hpp"
#include "longhaul/plan/elasticity.hpp"
#include "longhaul/plan/lengths.hpp"
#include "longhaul/plan/pipeline.hpp"
#include "longhaul/plan/timeline.hpp"
#include "longhaul/rundir/begun.hpp"
#include "longhaul/rundir/begun_model.hpp"

#include "app/arguments.hpp"
#include "base/json.hpp"
#include "config/ms_swift.hpp"
#include "train/inputs.hpp"

namespace longhaul::app {
namespace {

constexpr int kPlanFormatVersion = 1, kMostRanks = 1 << 20;
constexpr double kUsualGpuBytes = 80e9;

struct Request {
  explicit Request(CommandLine line) : as_json(take_switch(line, "json")) {
    const std::optional<int64_t> ranks = take_number<int64_t>(line, "ranks", 1, kMostRanks);
    if (!ranks) refuse("plan needs --ranks N, the number of GPUs or CPU ranks");
    const std::optional<std::string> gpu_memory = line.take("gpu_memory");
    RunConfig& run = work.run = load_resolved_config(line);
    if (gpu_memory) run.device_memory = parse_bytes("--gpu_memory", *gpu_memory);
    if (run.streaming) check_stream_length(run);
    directory = train::model_directory(run.model, rundir::begun_model(run));
    run.max_length = max_length_of(run, load_model_spec(directory, as_if_begun(run)));
    run = rundir::as_continued(run);
    work.model = load_model_spec(directory, run);
    ms_swift::check_tuner_is_meant(run);
    check_tuning(work.tuning(), work.model);
    work.global_batch = global_batch_of(run, static_cast<int>(*ranks));
    const int64_t longest = max_length_of(run, work.model);
    work.rows = full_rows(std::max(full_row_length(run, longest), packing_length_of(run, longest)));
    work.on_gpu = gpu_memory || (run.device == "auto" ? kernels::built_with_cuda() : run.device == "cuda");
    const double usual =
        work.on_gpu ? kUsualGpuBytes : static_cast<double>(cluster::total_host_bytes()) / static_cast<double>(*ranks);
    allocation = {.node_of_rank = fill_nodes(static_cast<int>(*ranks), work.on_gpu ? 8 : kMostRanks),
                  .on_gpu = work.on_gpu,
                  .device_memory = run.device_memory ? static_cast<double>(*run.device_memory) : usual,
                  .rates = work.on_gpu ? usual_gpu_model().rates : cpu_rates(1)};
  }

  bool as_json;
  Workload work;
  std::filesystem::path directory;
  Allocation allocation;
  std::optional<int64_t> rows;
};

// A plan can do without the data, and never reads a stream: rows are then taken to be full.
void measure_data(Request& request, const cluster::Cluster& cluster) {
  Workload& work = request.work;
  if (work.run.dataset.empty() || work.run.streaming) return;
  try {
    const auto dataset = data::load_dataset(
        work.run, {request.directory, work.model.vocab_size, max_length_of(work.run, work.model)}, cluster);
    settle_lengths(work.run, dataset->size());
    work.global_batch = global_batch_of(work.run, request.allocation.ranks());
    request.rows = dataset->rows();
    work.rows = data::row_lengths(*dataset);
  } catch (const cluster::Agreed& failure) {
    log::warn("planning without the data: ", failure.what());
  }
}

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

Json suggestion_json(const Request& request) {
  Workload work = request.work;
  work.run = without_layout_keys(work.run);
  const Candidate best = choose_layout(work, request.allocation).taken();
  if (!best.fits) return nullptr;
  Json json{{"layout", best.layout.mesh.describe()}, {"total_bytes", std::llround(best.memory.total())}};
  for (const auto& [key, value] : best.layout.keys()) json["keys"][key] = Json::parse(value);
  return json;
}

Json plan_json(const Request& request) {
  const Workload& work = request.work;
  const Candidate taken = choose_layout(work, request.allocation).taken();
  const Layout& layout = taken.layout;
  const std::vector<StagePlan>& plans = layout.stages;
  const StagePlan& plan = layout.fullest();
  std::vector<Stage> stages(plans.size());
  std::ranges::transform(plans, stages.begin(), &StagePlan::stage);
  Json json{{"format_version", kPlanFormatVersion},
            {"device", work.on_gpu ? "cuda" : "cpu"},
            {"parameters", work.model.parameters()},
            {"trained_parameters", work.trained_parameters()},
            {"ranks", layout.mesh.ranks()},
            {"layout", layout.mesh.describe()},
            {"data_parallel_size", layout.mesh.size(Axis::data)},
            {"zero_stage", layout.zero_stage},
            {"row_tokens", work.rows.longest},
            {"global_batch_size", layout.batch.global},
            {"micro_batch_size", layout.batch.micro},
            {"gradient_accumulation_steps", layout.batch.accumulation},
            {"data_idle_share", layout.batch.idle_share},
            {"steps", work.run.max_steps ? Json(*work.run.max_steps) : Json()},
            {"recomputation", describe_recomputation(plan)},
            {"memory", memory_json(plan.memory)},
            {"device_memory", std::llround(request.allocation.device_memory)},
            {"fits", taken.fits},
            {"bytes_sent_per_step", std::llround(taken.time.bytes_sent)},
            {"pipeline_idle_share", pipeline_idle_share(stages, layout.batch.accumulation)},
            {"checkpoint_bytes", work.trained_parameters() * (work.run.save_only_model ? 4 : 12)},
            {"suggestion", suggestion_json(request)}};
  for (const StagePlan& stage : plans) json["layers_by_stage"].push_back(stage.stage.layers());
  warn_of_few_rows(work.run, request.rows, layout.batch.global);
  if (request.rows) json["steps"] = Timeline(work.run, request.rows, layout.batch.global).last_step();
  if (work.run.streaming) {
    const Timeline timeline(work.run, std::nullopt, layout.batch.global);
    json["stream"] = {{"length", timeline.describe()}, {"epochs", nullptr}};
    if (const std::optional<int64_t> passes = timeline.stream_passes()) json["stream"]["epochs"] = *passes;
  }
  if (const std::optional<Elasticity> elastic = read_elasticity(work.run.elasticity)) {
    json["elasticity"] = {{"valid_gpus", elastic->even_counts},
                          {"min_data_ranks", elastic->fewest},
                          {"max_data_ranks", elastic->most},
                          {"micro_batch_size", layout.batch.micro},
                          {"gradient_accumulation_steps", layout.batch.accumulation}};
  }
  return json;
}

std::string plain(const Json& value) { return value.is_string() ? value.get<std::string>() : value.dump(); }

void print_plan(const Json& plan) {
  const auto row = [](const std::string& label, const auto&... parts) {
    std::cout << std::left << std::setw(16) << label << printable_line(str(parts...)) << '\n';
  };
  const auto percent = [&](const char* name) { return fixed(100 * plan[name].get<double>(), 0) + "%"; };
  row("Model", with_commas(plan["parameters"]), " parameters",
      plan["trained_parameters"] == plan["parameters"]
          ? ""
          : str(", ", with_commas(plan["trained_parameters"]), " trained"));
  row("Layout", plain(plan["layout"]), " on ", counted(plan["ranks"], plan["device"] == "cuda" ? "GPU" : "CPU rank"),
      ", ZeRO stage ", plan["zero_stage"]);
  row("Batch", counted(plan["global_batch_size"], "row"), " of up to ", with_commas(plan["row_tokens"]),
      " tokens; micro-batch ", plan["micro_batch_size"], ", accumulation ", plan["gradient_accumulation_steps"],
      ", data ranks idle ", percent("data_idle_share"));
  if (plan.contains("elasticity")) row("Elasticity", "even on ", join(plan["elasticity"]["valid_gpus"]), " data ranks");
  if (plan.contains("stream")) {
    row("Steps", plain(plan["stream"]["length"]));
  } else {
    row("Steps", plan["steps"].is_null() ? "unknown without the data" : with_commas(plan["steps"]));
  }
  if (plan["layers_by_stage"].size() > 1) {
    row("Pipeline", "layers ", join(plan["layers_by_stage"]), "; idle ", percent("pipeline_idle_share"));
  }
  row("Traffic", format_bytes(plan["bytes_sent_per_step"]), " sent by a rank each step");
  row("Checkpoint", format_bytes(plan["checkpoint_bytes"]));
  row("Memory", "an estimate for the fullest rank, ", plain(plan["recomputation"]));
  for (const auto& part : plan["memory"].items()) {
    std::string note;
    if (part.key() == "total")
      note = str(plan["fits"] ? ": fits in " : ": DOES NOT FIT in ", format_bytes(plan["device_memory"]));
    if (part.key() == "offloaded" || part.key() == "save_copy") note = " more, in host memory";
    if (part.value() != 0) row("  " + part.key(), format_bytes(part.value()), note);
  }
  const Json& suggestion = plan["suggestion"];
  if (suggestion.is_null()) return row("Suggestion", "nothing fits: take more ranks, or lower max_length");
  row("Suggestion", plain(suggestion["layout"]), ", ", format_bytes(suggestion["total_bytes"]), " a rank:");
  for (const auto& key : suggestion["keys"].items())
    std::cout << "  " << key.key() << ": " << plain(key.value()) << '\n';
}

}  // namespace

ExitCode plan(CommandLine line, const cluster::Cluster& cluster) {
  std::optional<Request> request;
  cluster::agree(cluster.world(), "reading the config", [&] { request.emplace(std::move(line)); });
  measure_data(*request, cluster);
  if (!cluster.world().is_root()) return ExitCode::finished;
  const Json json = plan_json(*request);
  if (request->as_json) {
    std::cout << printable(json.dump(2)) << '\n';
  } else {
    print_plan(json);
  }
  return ExitCode::finished;
}

}  // namespace longhaul::app
