// Collectives from point-to-point messages. MPI's own would limit counts to an int, allocate temporaries as large as
// the input, choose the order of a sum by size and topology, and know no bfloat16.
#include <algorithm>
#include <utility>

#include "longhaul/base/text.hpp"

#include "comm/checked_group.hpp"
#include "comm/mpi/mpi_transport.hpp"
#include "comm/mpi/transfer.hpp"

namespace longhaul::comm {
namespace {

// Each kind posts its messages in call order, but a sum posts its receives late, and only some ranks exchange.
enum Tag { move_tag, sum_tag, exchange_tag };

// The terms of one piece of a sum, from all ranks together, stay in cache. Pieces are long enough for a network.
constexpr int64_t terms_bytes = 1 << 20;
constexpr int64_t least_piece_bytes = 64 << 10;

// Sends run this far ahead, so that a rank fetches many pieces without waiting for its peers to be scheduled.
constexpr int64_t pieces_per_round = 64;

class HostGroup final : public Group {
 public:
  HostGroup(const cluster::Communicator& ranks, std::string label)
      : ranks_(ranks.split(0, ranks.rank())), label_(std::move(label)) {}  // a copy, so that groups never mix messages

  int rank() const override { return ranks_.rank(); }
  int size() const override { return ranks_.size(); }

  // Each element is summed on one rank and copied to the others, so all hold the same bits.
  Pending all_reduce(const Tensor& values) override {
    const std::vector<Tensor> shares = shares_of(values);
    sum_shares("all_reduce", shares[rank()], shares);
    return deal("all_reduce", shares, std::vector(size(), shares[rank()]));
  }

  Pending all_gather(const Tensor& whole, const Tensor& part) override {
    return deal("all_gather", shares_of(whole), std::vector(size(), part.view(-1)));
  }

  Pending reduce_scatter(const Tensor& part, const Tensor& whole) override {
    sum_shares("reduce_scatter", part.view(-1), shares_of(whole));
    return {};
  }

  Pending all_to_all(const Tensor& received, const Tensor& sent) override {
    return deal("all_to_all", shares_of(received), shares_of(sent));
  }

  Pending exchange(const std::vector<Message>& sends, const std::vector<Message>& receives) override {
    auto transfer = std::make_shared<Transfer>(ranks_, exchange_tag, describe("exchange"));
    for (const Message& message : sends) transfer->send(message.peer, message.tensor);
    for (const Message& message : receives) transfer->receive(message.peer, message.tensor);
    return Pending([transfer] { transfer->finish(); });
  }

 private:
  std::string describe(const char* operation) const { return str(operation, " in the ", label_, " group"); }

  // Every rank starts with another peer, which spreads the load.
  int peer_after(int steps) const { return (rank() + steps) % size(); }
  int peer_before(int steps) const { return peer_after(size() - steps); }

  // One flat view for each rank, as equal as can be.
  std::vector<Tensor> shares_of(const Tensor& whole) const {
    const Tensor flat = whole.view(-1);
    const int64_t count = flat.numel();
    std::vector<Tensor> shares;
    shares.reserve(size());
    for (int i = 0; i < size(); ++i) shares.push_back(flat.slice(0, count * i / size(), count * (i + 1) / size()));
    return shares;
  }

  // sent[i] goes to rank i, and received[i] comes from it.
  Pending deal(const char* operation, const std::vector<Tensor>& received, const std::vector<Tensor>& sent) const {
    auto transfer = std::make_shared<Transfer>(ranks_, move_tag, describe(operation));
    for (int step = 1; step < size(); ++step) transfer->send(peer_after(step), sent[peer_after(step)]);
    for (int step = 1; step < size(); ++step) transfer->receive(peer_before(step), received[peer_before(step)]);
    if (received[rank()].data_ptr() != sent[rank()].data_ptr()) received[rank()].copy_(sent[rank()]);
    return Pending([transfer] { transfer->finish(); });
  }

  // result = the sum of every rank's shares[rank()], in rank order and in at least float32. Blocks.
  void sum_shares(const char* operation, const Tensor& result, const std::vector<Tensor>& shares) const {
    const int64_t longest = shares.back().numel();
    const int64_t piece = std::min(longest, std::max(terms_bytes / size(), least_piece_bytes) / result.element_size());
    const Tensor terms = result.new_empty({size(), piece});
    const Tensor total = result.new_empty({piece}, c10::promoteTypes(result.scalar_type(), at::kFloat));
    Transfer outgoing(ranks_, sum_tag, describe(operation)), incoming(ranks_, sum_tag, describe(operation));

    for (int64_t round = 0; round < longest; round += piece * pieces_per_round) {
      const int64_t round_end = std::min(longest, round + piece * pieces_per_round);
      for (int64_t start = round; start < round_end; start += piece) {
        for (int step = 1; step < size(); ++step) {
          outgoing.send(peer_after(step), shares[peer_after(step)].slice(0, start, start + piece));
        }
      }
      for (int64_t start = round; start < round_end; start += piece) {
        const Tensor own = shares[rank()].slice(0, start, start + piece);
        const auto term = [&](int from) { return from == rank() ? own : terms[from].narrow(0, 0, own.numel()); };
        for (int step = 1; step < size(); ++step) incoming.receive(peer_before(step), term(peer_before(step)));
        incoming.finish();
        const Tensor sum = total.narrow(0, 0, own.numel()).copy_(term(0));
        for (int from = 1; from < size(); ++from) sum.add_(term(from));
        result.slice(0, start, start + piece).copy_(sum);
      }
      outgoing.finish();
    }
  }

  cluster::Communicator ranks_;
  std::string label_;
};

}  // namespace

std::unique_ptr<Group> host_group(const cluster::Communicator& ranks, const std::string& label) {
  return std::make_unique<HostGroup>(ranks, label);
}

}  // namespace longhaul::comm
