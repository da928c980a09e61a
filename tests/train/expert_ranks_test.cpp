// The all-to-all of expert ranks, in many small tiles, against autograd.
#include "longhaul/kernels/cpu_device.hpp"
#include "longhaul/parallel/experts.hpp"

#include "comm/fake_nccl.hpp"
#include "nn/mixture.hpp"
#include "support/mpi.hpp"

namespace longhaul::nn::test {
namespace {

class OnExpertRanks : public testing::TestWithParam<bool> {
 protected:
  // The ranks have 33 tokens, none, 2 and 50.
  Setting setting(Keep keep) const {
    const std::vector<std::vector<int32_t>> documents{{9, 1, 23}, {}, {2}, {50}};
    return {.documents = documents[group->rank()], .keep = keep, .tile_tokens = 5, .coefficient = 0.3, .core = &core};
  }

  void expect_as_autograd(const ExpertsSpec& spec, const Setting& how) {
    Mixture(device, block_of(spec), how).expect_as_autograd([&](const Tensor& grad) {
      group->all_reduce(grad).wait();
    });
    transport->synchronize();
  }

  const cluster::Cluster& cluster = longhaul::test::mpi_cluster();
  kernels::CpuDevice device{1};
  std::unique_ptr<comm::Transport> transport = GetParam() ? longhaul::test::open_fake_nccl_transport(cluster, device)
                                                          : comm::open_transport("mpi", cluster, device, 60);
  std::unique_ptr<comm::Group> group = transport->make_group(cluster.world(), "experts");
  parallel::ExpertRanks core{*group, {}, device};
};

TEST_P(OnExpertRanks, UnevenTokensEqualAutograd) {
  for (const Keep keep : {Keep::input, Keep::everything}) {
    expect_as_autograd(with_gated_shared_expert(plain_experts()), setting(keep));
  }
}

// The first rank gets far more rows than it may keep, and the others none.
TEST_P(OnExpertRanks, AllTokensOnOneExpertEqualAutogradWithinTheDeclaredMemory) {
  ExpertsSpec spec = plain_experts();
  spec.chosen = 1;
  Setting how = setting(Keep::everything);
  how.adjust = [](const std::string& name, const Tensor& values) {
    if (name == "router.weight") values.zero_();
  };
  expect_as_autograd(spec, how);

  how.coefficient = 0;
  Mixture mixture(device, block_of(spec), how);
  mixture.forward();
  double bytes = 0;  // as in float32
  for (const Tensor& slot : mixture.tapes.front().slots()) {
    bytes += slot.defined() ? 4 * static_cast<double>(slot.numel()) : 0;
  }
  const Extent extent{.tokens = static_cast<double>(mixture.input.size(0)),
                      .tile_tokens = 5,
                      .element = 4,
                      .hidden_size = kHidden,
                      .expert_ranks = group->size()};
  EXPECT_LE(bytes, spec.cost(extent).kept.everything);
  transport->synchronize();
}

INSTANTIATE_TEST_SUITE_P(Transports, OnExpertRanks, testing::Bool(),
                         [](const auto& each) { return each.param ? "Nccl" : "Mpi"; });

}  // namespace
}  // namespace longhaul::nn::test
