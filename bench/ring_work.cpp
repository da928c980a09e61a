// Counts the query-key pairs and the kernel calls that the ring gives each rank.
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <array>
#include <iostream>

#include "longhaul/base/text.hpp"
#include "longhaul/kernels/cpu_device.hpp"
#include "longhaul/kernels/reference.hpp"
#include "longhaul/parallel/ring.hpp"

namespace longhaul {
namespace {

struct CountingKernels : kernels::ReferenceKernels {
  kernels::Attended attention(const kernels::Qkv& qkv, const kernels::AttentionMask& mask) const override {
    calls += 1;
    for (size_t span = 1; span < mask.queries.offsets.size(); ++span) {
      const int64_t queries = mask.queries.offsets[span] - mask.queries.offsets[span - 1];
      const int64_t keys = mask.keys.offsets[span] - mask.keys.offsets[span - 1];
      for (int64_t after = 0; after < queries; ++after) {
        pairs += static_cast<double>(std::min(mask.causal ? keys - after : keys, mask.window > 0 ? mask.window : keys));
      }
    }
    return {qkv.q, at::zeros({1, qkv.q.size(0)})};
  }

  mutable double pairs = 0, calls = 0;
};

struct CountingDevice : kernels::CpuDevice {
  CountingDevice() : CpuDevice(1) {}
  const kernels::Kernels& kernels() const override { return counter; }
  CountingKernels counter;
};

void measure(const cluster::Cluster& cluster, const std::string& name, const std::vector<int32_t>& lengths,
             int64_t window) {
  const cluster::Communicator& world = cluster.world();
  Row row{.document_lengths = lengths};
  for (const int32_t length : lengths) row.tokens.resize(row.tokens.size() + length);
  row.labels.assign(row.tokens.size(), kNoLabel);
  const TokenShard shard = shard_tokens({row}, {{1, 1, world.size(), 1, 1}}, world.rank(), 1);

  const CountingDevice device;
  const auto transport = comm::open_transport("mpi", cluster, device, 60);
  const auto group = transport->make_group(world, "ring");
  const at::Tensor heads = at::zeros({std::ssize(shard.tokens), 1, 2});
  nn::AttentionSaved saved;
  parallel::Ring(*group, device, shard.spans).forward({heads, heads, heads}, {.window = window}, saved);

  std::array extremes{device.counter.pairs, -device.counter.pairs, device.counter.calls};
  world.max("comparing the ranks' work", extremes);
  if (!world.is_root()) return;
  std::cout << "ring " << world.size() << ", " << name << ": the busiest rank has "
            << fixed(-extremes[0] / extremes[1], 3) << " of the idlest's pairs, in " << extremes[2]
            << " kernel calls\n";
}

}  // namespace
}  // namespace longhaul

int main() {
  const longhaul::cluster::Cluster cluster;
  std::vector<int32_t> packed;
  for (int32_t index = 1; index <= 100; ++index) packed.push_back(index * index % 997 + 1);
  longhaul::measure(cluster, "one document of 131,071 tokens", {131071}, 0);
  longhaul::measure(cluster, "100 packed documents", packed, 0);
  longhaul::measure(cluster, "131,071 tokens, window 4,096", {131071}, 4096);
}
