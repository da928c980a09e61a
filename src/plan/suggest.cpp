#include "longhaul/plan/suggest.hpp"

#include <algorithm>
#include <numeric>

#include "longhaul/base/error.hpp"

namespace longhaul {
namespace {

// Round figures that serve only to rank layouts: FLOP/s and bytes/s of a rank.
struct Rates {
  double compute, within_node, between_nodes, host_link;
};
constexpr Rates kGpuRates{500e12, 200e9, 40e9, 20e9}, kCpuRates{60e9, 3e9, 1e9, 5e9};
constexpr int kRanksInNode = 8;
constexpr double kHalfSpeedTokens = 256;  // a rank with so small a share of a micro-batch computes at half its rate

double recomputed_share(const Workload& work, const StagePlan& plan) {
  const RowSize row{work.row_tokens, 0, work.row_tokens * work.row_tokens};
  double flops = 0;  // a forward pass is a third of a layer's work
  for (size_t layer = 0; layer < plan.keep.size(); ++layer) {
    if (plan.keep[layer] == Keep::everything) continue;
    const RowSize redone = plan.keep[layer] == Keep::input ? row : RowSize{row.tokens};
    flops += layer_flops(work.model, plan.stage.first_layer + static_cast<int64_t>(layer), redone) / 3;
  }
  return flops / plan.stage.flops;
}

double step_seconds(const Workload& work, const std::vector<StagePlan>& plans) {
  const Rates& rates = work.on_gpu ? kGpuRates : kCpuRates;
  const Mesh& mesh = work.mesh;
  const auto micros = static_cast<double>(work.batch.accumulation);
  const double link = mesh.ranks() <= kRanksInNode ? rates.within_node : rates.between_nodes;
  const double splits = mesh.sequence_size() * mesh.size(Axis::tensor);
  const auto tokens = static_cast<double>(work.batch.micro * work.row_tokens);
  double slowest = 0, sum = 0, offloading = 0;  // of one micro-batch
  for (const StagePlan& plan : plans) {
    const double flops = plan.stage.flops * static_cast<double>(work.batch.micro) * (1 + recomputed_share(work, plan));
    const double compute = flops / splits / rates.compute * (1 + kHalfSpeedTokens * splits / tokens);
    const Traffic sent = bytes_sent(work, plan);
    const double hidden = work.on_gpu ? compute / 2 : 0;
    const double seconds =
        compute + sent.activations / micros / link + std::max(0.0, sent.state / micros / link - hidden);
    slowest = std::max(slowest, seconds);
    sum += seconds;
    // An offloaded optimizer has the 12 bytes a value that a snapshot has, and travels once a step.
    const double copies = work.zero_stage() == 0 ? mesh.shard_size() : 1;
    const double state = work.on_gpu && work.run.offload_optimizer ? plan.memory.snapshot * copies : 0;
    offloading = std::max(offloading, 2 * (state + (plan.memory.offloaded - state) * micros) / rates.host_link);
  }
  return sum + (micros - 1) * slowest + offloading;
}

std::vector<int> divisors(int number) {
  std::vector<int> found;
  for (int divisor = 1; divisor <= number; ++divisor) {
    if (number % divisor == 0) found.push_back(divisor);
  }
  return found;
}

// Every mesh that the model and the batch keys allow, with the tensor axis inside a node.
std::vector<Workload> meshes(Workload work) {
  const int ranks = work.mesh.ranks();
  const int64_t global = work.batch.global;
  RunConfig& run = work.run;
  run.context_parallel_size.reset();
  std::vector<Workload> found;
  for (const int tensor : divisors(std::gcd(ranks, kRanksInNode))) {
    for (const int pipeline : divisors(ranks / tensor)) {
      for (const int sequence : divisors(ranks / tensor / pipeline)) {
        run.tensor_model_parallel_size = tensor;
        run.pipeline_model_parallel_size = pipeline;
        run.sequence_parallel_size = sequence;
        try {
          work.mesh = plan_mesh(run, work.model, ranks);
          work.batch = plan_batch(run, work.mesh.size(Axis::data), global);
        } catch (const InputError&) {
          continue;
        }
        found.push_back(work);
      }
    }
  }
  return found;
}

}  // namespace

std::optional<Workload> suggest_layout(const Workload& work, double budget) {
  std::optional<Workload> best;
  double best_seconds = 0;
  for (Workload& candidate : meshes(work)) {
    candidate.run.gradient_checkpointing.reset();
    for (int offloads = 0; offloads < (work.on_gpu ? 4 : 1); ++offloads) {
      candidate.run.offload_optimizer = offloads % 2 == 1;
      candidate.run.offload_activations = offloads >= 2;
      for (candidate.run.zero_stage = 1; candidate.run.zero_stage <= 3; ++candidate.run.zero_stage) {
        const std::vector<StagePlan> plans = plan_memory(candidate, budget);
        if (!fits(fullest(plans).memory, budget)) continue;
        const double seconds = step_seconds(candidate, plans);
        if (best && seconds > 0.99 * best_seconds) continue;  // simpler layouts come first, and win ties
        best = candidate;
        best_seconds = seconds;
      }
    }
  }
  return best;
}

}  // namespace longhaul
