#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

// What a launch runs on. It holds nothing that is timed or momentary, so the same allocation gives the same layout.
namespace longhaul {

// What a rank sustains, which is less than its maker's peak. Links are in bytes a second, each way.
struct Rates {
  double bfloat16 = 0, float32 = 0;  // FLOP/s in large matrix products
  double memory = 0;                 // bytes a second, read and written
  double within_node = 0;            // of a rank
  double between_nodes = 0;          // of a rank, while all ranks of its node send
  double host_link = 0;              // between a GPU and its host
  double experts_per_call = 1;       // whose products one launch can take; see Kernels::multiply_groups
};

struct GpuModel {
  std::string_view name;  // "h100"
  double memory = 0;      // bytes
  Rates rates;            // with one network card for each GPU
  bool has_fp8 = true;
};

std::span<const GpuModel> gpu_models();

// The model whose name a device's contains, in any case: "NVIDIA H100 80GB HBM3" is an h100. Null for none.
const GpuModel* find_gpu_model(std::string_view device_name);

// For a GPU that is not in the table.
const GpuModel& usual_gpu_model();

Rates cpu_rates(int threads);

struct Allocation {
  std::vector<int> node_of_rank{0};  // nodes are numbered from 0
  bool on_gpu = false;
  double device_memory = 0;           // bytes that every rank can use; on CPUs its share of the node's
  std::optional<double> host_memory;  // for GPUs: bytes of a node, for each of its ranks. Unset means enough
  Rates rates;

  int ranks() const { return static_cast<int>(node_of_rank.size()); }
  int nodes() const;
  int most_ranks_on_a_node() const;

  // The ranks split into runs of this many, none of which leaves its node.
  int neighbours() const;

  std::string describe() const;  // "16 GPUs on 2 nodes", "3 CPU ranks"
};

// Allocation::node_of_rank for ranks that fill one node after another.
std::vector<int> fill_nodes(int ranks, int ranks_per_node);

}  // namespace longhaul
