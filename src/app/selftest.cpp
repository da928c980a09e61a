#include <algorithm>
#include <array>
#include <cmath>
#include <iomanip>
#include <iostream>
#include <iterator>
#include <numeric>
#include <set>

#include "longhaul/app/commands.hpp"
#include "longhaul/cluster/agree.hpp"
#include "longhaul/cluster/watchdog.hpp"
#include "longhaul/comm/check.hpp"
#include "longhaul/kernels/compare.hpp"
#include "longhaul/kernels/compare_products.hpp"
#include "longhaul/kernels/delta_net.hpp"
#include "longhaul/train/hardware.hpp"
#include "longhaul/train/trial.hpp"

namespace longhaul::app {
namespace {

constexpr int kTrialSteps = 2;
constexpr double kDefaultTimeoutSeconds = 300;

class SelfTest {
 public:
  SelfTest(const RunConfig& config, const cluster::Cluster& cluster)
      : world_(cluster.world()), hardware_(config, cluster), device_(*hardware_.device) {
    if (!world_.is_root()) return;
    std::cout << counted(world_.size(), "rank") << " on " << counted(cluster.node_count(), "node") << ", "
              << device_.name() << ", " << hardware_.transport->name() << "\n\n";
  }

  ExitCode run() {
    for (const char* type : {"float32", "bfloat16"}) {
      check_kernels(type);
      check_delta_net(type);
      check_products(type);
    }
    if (hardware_.is_gpu()) check_large_heads();
    check_shortcuts();
    check_network();
    check_collectives();
    check_layouts("float32", 2e-4);
    if (hardware_.is_gpu()) check_layouts("bfloat16", 0.15);  // layouts round in different places
    if (world_.is_root()) std::cout << '\n' << passed_ << " passed, " << failed_ << " failed\n" << std::flush;
    return failed_ == 0 ? ExitCode::finished : ExitCode::failed;
  }

 private:
  void report(const char* kind, const std::string& name, bool passed, const std::string& figure) {
    ++(passed ? passed_ : failed_);
    if (!world_.is_root()) return;
    std::cout << std::left << std::setw(6) << (passed ? "ok" : "FAIL") << std::setw(12) << kind << std::setw(64) << name
              << figure << '\n'
              << std::flush;
  }

  void report_error(const char* kind, const std::string& name, double error, double tolerance) {
    report(kind, name, error <= tolerance, str("error ", std::scientific, std::setprecision(1), error));
  }

  void report_worst(const std::string& name, const kernels::Comparison& own) {
    std::array worst{std::isnan(own.error) ? INFINITY : own.error};
    world_.max("comparing the kernels", worst);
    report_error("kernel", name, worst[0], own.tolerance);
  }

  void check_kernels(const std::string& type) {
    std::vector<kernels::Comparison> comparisons;
    std::vector<double> worst;
    for (const kernels::ComparedSizes& sizes : kernels::awkward_sizes()) {
      comparisons =
          compare_kernels(device_.kernels(), device_.place(), type == "float32" ? at::kFloat : at::kBFloat16, sizes);
      worst.resize(comparisons.size());
      for (size_t index = 0; index < worst.size(); ++index) {
        worst[index] =
            std::max(worst[index], std::isnan(comparisons[index].error) ? INFINITY : comparisons[index].error);
      }
    }
    world_.max("comparing the kernels", worst);
    for (size_t index = 0; index < worst.size(); ++index) {
      report_error("kernel", str(comparisons[index].kernel, ", ", type), worst[index], comparisons[index].tolerance);
    }
  }

  // At the head sizes of Qwen3.5.
  void check_delta_net(const std::string& type) {
    const kernels::DeltaHeads heads{.key_heads = 2, .value_heads = 4, .key_size = 128, .value_size = 128};
    for (const kernels::Comparison& own : compare_delta_net(device_.kernels(), device_.place(),
                                                            type == "float32" ? at::kFloat : at::kBFloat16, heads, 4)) {
      report_worst(str(own.kernel, ", ", type), own);
    }
  }

  // The ranks' GPUs may differ, and all must report the same checks.
  void check_products(const std::string& name) {
    const at::ScalarType type = name == "float32" ? at::kFloat : at::kBFloat16;
    std::vector comparisons{compare_adapters(device_.kernels(), device_.place(), type, {})};
    std::array lacks_fp8{device_.kernels().multiplies_fp8() ? 0.0 : 1.0};
    world_.max("comparing the devices", lacks_fp8);
    if (lacks_fp8[0] == 0) {
      std::ranges::copy(compare_fp8(device_.kernels(), device_.place(), type, {}), std::back_inserter(comparisons));
    }
    for (const kernels::Comparison& own : comparisons) report_worst(str(own.kernel, ", ", name), own);
  }

  // Gemma's, at a length that takes several tiles of scores.
  void check_large_heads() {
    for (const int64_t size : {256, 512}) {
      const kernels::Comparison own =
          compare_long_attention(device_.kernels(), device_.place(), at::kBFloat16,
                                 {.tokens = 4500, .heads = 8, .kv_heads = 2, .head_size = size});
      report_worst(str(own.kernel, ", 8:2 heads of size ", size), own);
    }
  }

  // At the heads of Llama 3.1 8B, Qwen2.5 1.5B and 0.5B, and of the first under Ulysses on 8 ranks.
  void check_shortcuts() {
    const kernels::WithShortcuts* faster = kernels::shortcuts_of(device_.kernels());
    if (faster == nullptr) return;
    using Sizes = kernels::ComparedSizes;
    for (const Sizes& sizes :
         {Sizes{.heads = 32, .kv_heads = 8, .head_size = 128}, Sizes{.heads = 12, .kv_heads = 2, .head_size = 128},
          Sizes{.heads = 14, .kv_heads = 2, .head_size = 64}, Sizes{.heads = 4, .kv_heads = 1, .head_size = 128}}) {
      const auto own = faster->check_shortcuts(at::kBFloat16, sizes).value_or(kernels::Comparison{.kernel = "cuDNN"});
      std::array worst{std::isnan(own.error) ? INFINITY : own.error, own.tolerance};
      world_.max("comparing the kernels", worst);
      if (worst[1] > 0) report_error("kernel", own.kernel, worst[0], worst[1]);
    }
  }

  void check_network() {
    const comm::Network network = hardware_.transport->network();
    if (!network.name.empty()) report("network", network.name + ' ', network.fault.empty(), network.fault);
  }

  void check_collectives() {
    const std::unique_ptr<comm::Group> group = hardware_.transport->make_group(world_, "world");
    const int64_t bytes = hardware_.is_gpu() && !hardware_.shares_gpus ? 256 << 20 : 4 << 20;
    for (const comm::CollectiveCheck& check : comm::check_collectives(*hardware_.transport, *group, device_, bytes)) {
      report("collective", check.name, check.passed,
             world_.size() > 1 ? format_bytes(check.bytes_per_second) + "/s" : "");
    }
  }

  struct Axes {
    int64_t sequence = 1, ring = 1, tensor = 1, pipeline = 1, experts = 1;  // a ring of 0 is derived
  };

  // Each axis alone, then as many together as the ranks allow.
  void check_layouts(const std::string& type, double tolerance) {
    const int64_t all = world_.size();
    RunConfig base = train::trial_config();
    base.torch_dtype = type;
    std::vector<RunConfig> holdings(4, base);
    for (int64_t stage = 0; stage < 4; ++stage) holdings[stage].zero_stage = stage;
    holdings[2].gradient_checkpointing = true;
    holdings[3].offload_activations = holdings[3].offload_optimizer = true;

    const ModelSpec dense = train::trial_model(), mixture = train::trial_mixture();
    std::vector<RunConfig> runs = in_turn(holdings, dense,
                                          {{.sequence = 2},
                                           {.sequence = 2, .ring = 2},
                                           {.sequence = all, .ring = 0},
                                           {.sequence = all, .ring = all},
                                           {.tensor = 2},
                                           {.tensor = 4},
                                           {.pipeline = 2},
                                           {.pipeline = 3},
                                           {.pipeline = 4},
                                           {.tensor = 2, .pipeline = 2},
                                           {.sequence = 2, .pipeline = 2},
                                           {.sequence = 2, .ring = 2, .tensor = 2},
                                           {.sequence = 2, .ring = 2, .tensor = 2, .pipeline = 2}});
    runs.insert(runs.begin(), holdings.begin(), holdings.end());
    if (all > 1) add_ways_to_send(holdings, runs);
    compare(dense, base, runs, tolerance);
    compare(mixture, base,
            in_turn(holdings, mixture,
                    {{.tensor = 2, .experts = 2},
                     {.experts = std::gcd(all, train::kTrialExperts)},
                     {.sequence = 2, .experts = 2},
                     {.experts = 2},
                     {.pipeline = 2, .experts = 2}}),
            tolerance);
  }

  // The automatic choice would take these only on some networks.
  void add_ways_to_send(const std::vector<RunConfig>& holdings, std::vector<RunConfig>& runs) const {
    runs.emplace_back(holdings[0]).between_nodes = "by_node";
    runs.emplace_back(holdings[3]).between_nodes = "once_a_step";
    if (world_.size() % 2 != 0) return;
    RunConfig& stages = runs.emplace_back(holdings[1]);
    stages.pipeline_model_parallel_size = 2;
    stages.pipeline_overlap = true;
  }

  // Where a way between nodes is given, and there is only one, each half of its ranks poses as a node.
  std::vector<int> nodes_for(const RunConfig& run) const {
    if (run.between_nodes == "auto") return {};
    const Allocation& allocation = hardware_.allocation;
    return allocation.nodes() > 1 ? allocation.node_of_rank : fill_nodes(world_.size(), (world_.size() + 1) / 2);
  }

  // Those of the meshes that the ranks allow, other than data alone, under each way of holding the state in turn.
  std::vector<RunConfig> in_turn(const std::vector<RunConfig>& holdings, const ModelSpec& model,
                                 const std::vector<Axes>& meshes) const {
    std::vector<RunConfig> runs;
    std::set<std::string> seen{Mesh{{1, world_.size(), 1, 1, 1}}.describe()};
    for (const Axes& axes : meshes) {
      RunConfig run = holdings[runs.size() % holdings.size()];
      run.sequence_parallel_size = axes.sequence;
      if (axes.ring > 0) run.context_parallel_size = axes.ring;
      run.tensor_model_parallel_size = axes.tensor;
      run.pipeline_model_parallel_size = axes.pipeline;
      run.expert_model_parallel_size = axes.experts;
      if (world_.size() % (std::lcm(axes.sequence, axes.experts) * axes.tensor * axes.pipeline) != 0) continue;
      if (seen.insert(plan_mesh(run, model, world_.size()).describe()).second) runs.push_back(run);
    }
    return runs;
  }

  void compare(const ModelSpec& model, const RunConfig& base, const std::vector<RunConfig>& runs, double tolerance) {
    if (runs.empty()) return;
    const auto trial = [&](const RunConfig& run, const cluster::Communicator& ranks) {
      return train::run_trial(run, model, kTrialSteps, ranks, device_, *hardware_.transport, INT32_MAX,
                              train::trial_weights(), {}, nodes_for(run));
    };
    const train::Trial alone = trial(base, world_.split(world_.rank(), 0));
    for (const RunConfig& run : runs) {
      const std::string name =
          str(plan_mesh(run, model, world_.size()).describe(), ", ZeRO ", *run.zero_stage,
              run.gradient_checkpointing ? ", recomputing" : "", *run.offload_optimizer ? ", offloading" : "",
              run.between_nodes == "auto" ? "" : ", " + run.between_nodes,
              run.pipeline_overlap == true ? ", overlapped" : "", ", ", run.torch_dtype, ' ');
      report_error("layout", name, train::trial_error(trial(run, world_), alone, world_), tolerance);
    }
  }

  const cluster::Communicator& world_;
  train::Hardware hardware_;
  const kernels::Device& device_;
  int passed_ = 0, failed_ = 0;
};

}  // namespace

ExitCode selftest(CommandLine line, const cluster::Cluster& cluster) {
  RunConfig config;
  cluster::agree(cluster.world(), "reading the config", [&] { config = load_config(line); });
  if (!config.given.contains("collective_timeout_s")) config.collective_timeout_s = kDefaultTimeoutSeconds;
  const cluster::Watchdog watchdog(cluster, config.collective_timeout_s, ".");
  return SelfTest(config, cluster).run();
}

}  // namespace longhaul::app
