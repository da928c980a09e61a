#include "longhaul/plan/allocation.hpp"

#include <algorithm>
#include <array>
#include <numeric>

#include "longhaul/base/text.hpp"

namespace longhaul {
namespace {

constexpr double kGiB = 1 << 30;

// From the makers' peaks: about 70% of that in products, and 80 to 90% of that of memory and links. Two GPUs usually
// share a link to the host. The cards are of 200 Gb/s beside an A100, and of 400 beside the others.
constexpr Rates kAmpere{.bfloat16 = 230e12,
                        .float32 = 15e12,
                        .memory = 1.7e12,
                        .within_node = 240e9,
                        .between_nodes = 22e9,
                        .host_link = 12e9};
constexpr Rates kHopper{.bfloat16 = 700e12,
                        .float32 = 48e12,
                        .memory = 3e12,
                        .within_node = 360e9,
                        .between_nodes = 45e9,
                        .host_link = 25e9,
                        .experts_per_call = 1023};
constexpr Rates kBlackwell{.bfloat16 = 1500e12,
                           .float32 = 55e12,
                           .memory = 6.8e12,
                           .within_node = 720e9,
                           .between_nodes = 45e9,
                           .host_link = 25e9};

constexpr Rates with_memory_rate(Rates rates, double memory) {
  rates.memory = memory;
  return rates;
}

constexpr std::array kGpuModels{
    GpuModel{.name = "a100", .memory = 79.1 * kGiB, .rates = kAmpere, .has_fp8 = false},
    GpuModel{.name = "h100", .memory = 79.1 * kGiB, .rates = kHopper},
    GpuModel{.name = "h200", .memory = 139.7 * kGiB, .rates = with_memory_rate(kHopper, 4.2e12)},
    GpuModel{.name = "b200", .memory = 178.3 * kGiB, .rates = kBlackwell}};

}  // namespace

std::span<const GpuModel> gpu_models() { return kGpuModels; }

const GpuModel* find_gpu_model(std::string_view device_name) {
  const std::string name = lowered(std::string(device_name));
  for (const GpuModel& model : kGpuModels) {
    const size_t at = name.find(model.name);
    if (at == std::string::npos) continue;
    const char next = name[at + model.name.size()];  // an RTX A1000 is no A100
    if (next < '0' || next > '9') return &model;
  }
  return nullptr;
}

const GpuModel& usual_gpu_model() { return *find_gpu_model("h100"); }

// Of a core with AVX2. A few cores use up a socket's memory channels. Shared memory is copied by one thread.
Rates cpu_rates(int threads) {
  const double products = 70e9 * threads;
  return {.bfloat16 = products,
          .float32 = products,
          .memory = std::min(10e9 * threads, 100e9),
          .within_node = 3e9,
          .between_nodes = 1e9,
          .host_link = 5e9};
}

int Allocation::nodes() const { return std::ranges::max(node_of_rank) + 1; }

int Allocation::most_ranks_on_a_node() const {
  std::vector<int> counts(nodes());
  for (const int node : node_of_rank) ++counts[node];
  return std::ranges::max(counts);
}

int Allocation::neighbours() const {
  int run = ranks();
  for (int rank = 1; rank < ranks(); ++rank) {
    if (node_of_rank[rank] != node_of_rank[rank - 1]) run = std::gcd(run, rank);
  }
  return run;
}

std::string Allocation::describe() const {
  return counted(ranks(), on_gpu ? "GPU" : "CPU rank") + (nodes() > 1 ? " on " + counted(nodes(), "node") : "");
}

std::vector<int> fill_nodes(int ranks, int ranks_per_node) {
  std::vector<int> nodes(ranks);
  for (int rank = 0; rank < ranks; ++rank) nodes[rank] = rank / ranks_per_node;
  return nodes;
}

}  // namespace longhaul
