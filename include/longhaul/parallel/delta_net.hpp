#pragma once

#include <memory>
#include <vector>

#include "longhaul/comm/group.hpp"
#include "longhaul/nn/delta_net_core.hpp"

// Gated DeltaNet under sequence parallelism. `spans` are those of the TokenShard.
namespace longhaul::parallel {

// Over zigzag chunks. All ranks at once find what their chunks do to any state that enters them; the states then pass
// from rank to rank at one small product a chunk; and all compute their outputs. The convolution fetches the last
// tokens of the chunk before. A document whose chunks are smaller than their states goes whole to one rank instead.
std::unique_ptr<nn::DeltaNetCore> ring_delta_net(comm::Group& ring, const kernels::Device& device,
                                                 const std::vector<int32_t>& spans);

// Trades a slice of the tokens with all heads for all tokens with a slice of the heads. Heads of zeros make up the
// number where the ranks do not divide it.
std::unique_ptr<nn::DeltaNetCore> ulysses_delta_net(comm::Group& ulysses, std::unique_ptr<nn::DeltaNetCore> inner);

// For groups of any size.
inline std::unique_ptr<nn::DeltaNetCore> delta_net_core(comm::Group& ring, comm::Group& ulysses,
                                                        const kernels::Device& device,
                                                        const std::vector<int32_t>& spans) {
  std::unique_ptr<nn::DeltaNetCore> core =
      ring.size() > 1 ? ring_delta_net(ring, device, spans) : std::make_unique<nn::LocalDeltaNet>(device, spans);
  if (ulysses.size() > 1) core = ulysses_delta_net(ulysses, std::move(core));
  return core;
}

}  // namespace longhaul::parallel
