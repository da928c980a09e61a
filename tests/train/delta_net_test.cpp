// Gated DeltaNet's core on several sequence ranks, against one that holds all tokens.
#include "longhaul/parallel/delta_net.hpp"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/TensorOperators.h>
#include <ATen/ops/randn.h>
#include <ATen/ops/tensor.h>
#include <gmock/gmock.h>

#include <cmath>
#include <numeric>

#include "longhaul/kernels/cpu_device.hpp"
#include "longhaul/kernels/reference.hpp"
#include "longhaul/plan/token_shard.hpp"

#include "comm/fake_nccl.hpp"
#include "support/mpi.hpp"

namespace longhaul::parallel {
namespace {

using at::Tensor;
using kernels::DeltaHeads;
using Lengths = std::vector<int32_t>;
using Tensors = std::vector<Tensor>;

constexpr DeltaHeads kHeads{.key_heads = 3, .value_heads = 6, .key_size = 8, .value_size = 5};

Tensor normal(at::IntArrayRef shape, uint64_t seed) { return at::randn(shape, at::detail::createCPUGenerator(seed)); }

// Counts the bytes that a rank sends to single ranks.
struct CountingGroup : comm::Group {
  explicit CountingGroup(std::unique_ptr<comm::Group> given) : inner(std::move(given)) {}

  int rank() const override { return inner->rank(); }
  int size() const override { return inner->size(); }
  comm::Pending all_reduce(const Tensor&) override { throw std::logic_error("not counted"); }
  comm::Pending all_gather(const Tensor&, const Tensor&) override { throw std::logic_error("not counted"); }
  comm::Pending reduce_scatter(const Tensor&, const Tensor&) override { throw std::logic_error("not counted"); }
  comm::Pending all_to_all(const Tensor&, const Tensor&) override { throw std::logic_error("not counted"); }
  comm::Pending exchange(const std::vector<comm::Message>& sends, const std::vector<comm::Message>& receives) override {
    for (const comm::Message& message : sends) bytes += static_cast<int64_t>(message.tensor.nbytes());
    return inner->exchange(sends, receives);
  }

  std::unique_ptr<comm::Group> inner;
  int64_t bytes = 0;
};

// A row's tokens, with one more that stands for padding and has no gradient.
struct Documents {
  explicit Documents(Lengths given, const DeltaHeads& given_heads = kHeads, int64_t tap_count = 4)
      : lengths(std::move(given)),
        heads(given_heads),
        count(std::accumulate(lengths.begin(), lengths.end(), 0)),
        taps(normal({tap_count, heads.channels()}, 1)),
        qkv(normal({count + 1, heads.channels()}, 2)),
        gates(normal({count + 1, heads.value_heads, kernels::kDeltaGates}, 3)),
        grad(normal({count + 1, heads.value_channels()}, 4)) {
    gates.select(2, kernels::kLogDecay).sub_(5).exp_().neg_();
    gates.select(2, kernels::kBeta).sub_(2).sigmoid_();
    grad[count].zero_();
  }

  Lengths lengths;
  DeltaHeads heads;
  int64_t count;
  Tensor taps, qkv, gates, grad;
};

struct Outcome {
  Tensors rows;  // the output and the gradients of qkv and the gates, with zeros for other ranks' tokens
  Tensor grad_taps;
  int64_t ring_bytes = 0;
  bool keeps_states = false;
};

class SequenceRanks : public testing::Test {
 protected:
  // Summed over the ranks. Those that the mesh leaves over have zeros.
  Outcome on(int ring, int ulysses, const Documents& documents, comm::Transport& transport,
             const kernels::Device& computing) const {
    const Mesh mesh{{1, 1, ring, ulysses, 1}};
    const int rank = world.rank();
    const cluster::Communicator ranks = world.split(rank < mesh.ranks() ? 0 : 1, rank);
    Outcome outcome{
        .rows = {documents.grad.clone().zero_(), documents.qkv.clone().zero_(), documents.gates.clone().zero_()},
        .grad_taps = documents.taps * 0};
    if (rank < mesh.ranks()) {
      CountingGroup circle(transport.make_group(ranks.split(mesh.leader(rank, {Axis::ring}), rank), "ring"));
      const auto traders = transport.make_group(ranks.split(mesh.leader(rank, {Axis::ulysses}), rank), "Ulysses");
      Row row{.document_lengths = documents.lengths};
      row.tokens.resize(documents.count);
      std::iota(row.tokens.begin(), row.tokens.end(), 0);
      row.labels.assign(documents.count, kNoLabel);
      const TokenShard shard = shard_tokens({row}, mesh, rank, 1);
      const Tensor own = at::tensor(shard.tokens, at::kLong).remainder(documents.count + 1);

      const auto core = delta_net_core(circle, *traders, computing, shard.spans);
      const nn::DeltaNetLayer layer{.heads = documents.heads, .taps = documents.taps, .grad_taps = outcome.grad_taps};
      const kernels::DeltaTokens placed =
          core->place(layer, {documents.qkv.index_select(0, own), documents.gates.index_select(0, own)});
      nn::DeltaNetLinks links;
      outcome.rows[0].index_copy_(0, own, core->forward(layer, placed, links));
      const kernels::DeltaTokens grads = core->backward(layer, documents.grad.index_select(0, own), placed, links);
      outcome.rows[1].index_copy_(0, own, grads.qkv);
      outcome.rows[2].index_copy_(0, own, grads.gates);
      outcome.ring_bytes = circle.bytes;
      outcome.keeps_states = links.states.defined() || links.transitions.defined();
      transport.synchronize();
    }
    for (Tensor& rows : outcome.rows) everyone->all_reduce(rows = rows.narrow(0, 0, documents.count)).wait();
    everyone->all_reduce(outcome.grad_taps).wait();
    return outcome;
  }

  Outcome on(int ring, int ulysses, const Documents& documents) const {
    return on(ring, ulysses, documents, *mpi, device);
  }

  void expect_as_one_rank(const Documents& documents, comm::Transport& transport, const kernels::Device& computing,
                          const std::vector<std::pair<int, int>>& meshes = {
                              {2, 1}, {3, 1}, {4, 1}, {1, 2}, {1, 3}, {1, 4}, {2, 2}}) const {
    const Outcome wanted = on(1, 1, documents);
    for (const auto& [ring, ulysses] : meshes) {
      SCOPED_TRACE(testing::Message() << "ring " << ring << ", Ulysses " << ulysses << ", " << documents.count
                                      << " tokens");
      const Outcome got = on(ring, ulysses, documents, transport, computing);
      const auto error = [](const Tensor& a, const Tensor& b) {
        return ((a - b).abs().max() / b.abs().max()).item<double>();
      };
      for (size_t index = 0; index < wanted.rows.size(); ++index)
        EXPECT_LE(error(got.rows[index], wanted.rows[index]), 1e-5) << index;
      EXPECT_LE(error(got.grad_taps, wanted.grad_taps), 1e-5);
    }
  }

  void check_rows(comm::Transport& transport) const {
    for (const Documents& documents :
         {Documents({700}), Documents({2}), Documents({1, 131, 2, 3, 64, 29, 577, 5}), Documents({96, 192}),
          Documents({250, 9}, {.key_heads = 1, .value_heads = 2, .key_size = 2, .value_size = 3}, 7),
          Documents({250, 9}, {.key_heads = 4, .value_heads = 4, .key_size = 4, .value_size = 4}, 1)}) {
      expect_as_one_rank(documents, transport, device);
    }
  }

  const cluster::Communicator& world = test::mpi_cluster().world();
  kernels::CpuDevice device{1};
  std::unique_ptr<comm::Transport> mpi = comm::open_transport("mpi", test::mpi_cluster(), device, 60);
  std::unique_ptr<comm::Group> everyone = mpi->make_group(world, "world");
};

TEST_F(SequenceRanks, DeltaNetEqualsOneRankOverMpi) { check_rows(*mpi); }

TEST_F(SequenceRanks, DeltaNetEqualsOneRankOverNccl) {
  check_rows(*test::open_fake_nccl_transport(test::mpi_cluster(), device));
}

TEST_F(SequenceRanks, DeltaNetByBatchedProductsEqualsOneRank) {
  struct ReferenceDevice : kernels::CpuDevice {
    ReferenceDevice() : CpuDevice(1) {}
    const kernels::Kernels& kernels() const override { return reference; }
    kernels::ReferenceKernels reference;
  };
  for (const Documents& documents : {Documents({2}), Documents({3, 290, 20}), Documents([] {
                                       Lengths lengths(100, 2);
                                       lengths[50] = 99;
                                       return lengths;
                                     }())}) {
    expect_as_one_rank(documents, *mpi, ReferenceDevice(), {{2, 2}, {3, 1}});
  }
}

TEST_F(SequenceRanks, OtherDocumentsChangeNoBitOfDeltaNets) {
  const Documents row({300, 11, 40}), other({3, 500, 300, 11, 2});
  for (const auto& [to, from] : {std::pair(other.qkv, row.qkv), {other.gates, row.gates}, {other.grad, row.grad}}) {
    to.narrow(0, 0, other.count).fill_(NAN).narrow(0, 503, 311).copy_(from.narrow(0, 0, 311));
    to[other.count].copy_(from[row.count]);
  }
  for (const auto& [ring, ulysses] : {std::pair(3, 1), {2, 2}}) {
    const Outcome wanted = on(ring, ulysses, row), got = on(ring, ulysses, other);
    for (size_t index = 0; index < wanted.rows.size(); ++index) {
      EXPECT_TRUE(got.rows[index].narrow(0, 503, 311).equal(wanted.rows[index].narrow(0, 0, 311))) << ring << index;
    }
  }
}

TEST_F(SequenceRanks, DeltaNetKeepsTheStatesOfOneDocumentAtMost) {
  EXPECT_TRUE(on(4, 1, Documents({64, 3})).keeps_states);
  EXPECT_FALSE(on(4, 1, Documents({64, 64})).keeps_states);
}

TEST_F(SequenceRanks, DeltaNetSendsTheLesserOfStatesAndTokensRoundTheRing) {
  const int64_t state = kHeads.value_heads * kHeads.key_size * kHeads.value_size, history = 3 * kHeads.channels();
  const int64_t neighbours = world.rank() == 0 || world.rank() == 3 ? 1 : 2;
  for (const int32_t length : {64, 4000}) {
    EXPECT_EQ(on(4, 1, Documents({length})).ring_bytes, 2 * neighbours * (state + history) * 4) << length;
  }
  // Three of a rank's four tokens leave it and come back, and so do their gradients.
  const int64_t token = kHeads.channels() + kHeads.value_heads * kernels::kDeltaGates + kHeads.value_channels();
  EXPECT_EQ(on(4, 1, Documents(Lengths(200, 8))).ring_bytes, 2 * (200 * 2 * 3 / 4) * token * 4);
}

}  // namespace
}  // namespace longhaul::parallel
