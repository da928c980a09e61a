// MPI never sees device memory: tensors are copied to host buffers, and the results back.
#include <algorithm>
#include <utility>

#include "comm/checked_group.hpp"
#include "comm/mpi/mpi_transport.hpp"

namespace longhaul::comm {
namespace {

// Sums block anyway, so they go in pieces, which bounds the pinned memory.
constexpr int64_t sum_piece_bytes = 32 << 20;

struct Copy {
  Tensor to, from;
};

// The host may touch both sides afterwards.
void copy_now(const kernels::Device& device, const std::vector<Copy>& copies) {
  if (copies.empty()) return;
  for (const Copy& copy : copies) device.copy(copy.to, copy.from).wait();
  device.synchronize([] {});
}

class StagedGroup final : public Group {
 public:
  StagedGroup(std::unique_ptr<Group> host, const kernels::Device& device) : host_(std::move(host)), device_(device) {}

  int rank() const override { return host_->rank(); }
  int size() const override { return host_->size(); }

  Pending all_reduce(const Tensor& values) override {
    for (const Tensor& piece : values.view(-1).split(sum_piece_bytes / values.element_size())) {
      const Tensor staged = buffer_like(piece);
      copy_now(device_, {{staged, piece}});
      host_->all_reduce(staged).wait();
      copy_now(device_, {{piece, staged}});
    }
    return {};
  }

  Pending all_gather(const Tensor& whole, const Tensor& part) override {
    const Tensor staged = buffer_like(whole), own = part_of(staged, rank(), size());
    copy_now(device_, {{own, part.view(-1)}});
    return then_copy(host_->all_gather(staged, own), {{whole, staged}});
  }

  Pending reduce_scatter(const Tensor& part, const Tensor& whole) override {
    const int64_t piece = sum_piece_bytes / part.element_size() / size();
    for (int64_t start = 0; start < part.numel(); start += piece) {
      const int64_t count = std::min(piece, part.numel() - start);
      const Tensor staged = device_.host_buffer({size(), count}, part.scalar_type());
      std::vector<Copy> terms(size());
      for (int i = 0; i < size(); ++i) terms[i] = {staged[i], part_of(whole, i, size()).narrow(0, start, count)};
      copy_now(device_, terms);
      host_->reduce_scatter(staged[rank()], staged).wait();
      copy_now(device_, {{part.view(-1).narrow(0, start, count), staged[rank()]}});
    }
    return {};
  }

  Pending all_to_all(const Tensor& received, const Tensor& sent) override {
    const Tensor staged_received = buffer_like(received), staged_sent = buffer_like(sent);
    copy_now(device_, {{staged_sent, sent}});
    return then_copy(host_->all_to_all(staged_received, staged_sent), {{received, staged_received}});
  }

  Pending exchange(const std::vector<Message>& sends, const std::vector<Message>& receives) override {
    std::vector<Message> staged_sends = sends, staged_receives = receives;
    std::vector<Copy> before, after;
    for (Message& message : staged_sends) {
      message.tensor = before.emplace_back(Copy{buffer_like(message.tensor), message.tensor}).to;
    }
    for (Message& message : staged_receives) {
      message.tensor = after.emplace_back(Copy{message.tensor, buffer_like(message.tensor)}).from;
    }
    copy_now(device_, before);
    return then_copy(host_->exchange(staged_sends, staged_receives), std::move(after));
  }

 private:
  Tensor buffer_like(const Tensor& tensor) const { return device_.host_buffer(tensor.sizes(), tensor.scalar_type()); }

  Pending then_copy(Pending traffic, std::vector<Copy> copies) const {
    return Pending(
        [&device = device_, traffic = std::make_shared<Pending>(std::move(traffic)), copies = std::move(copies)] {
          traffic->wait();
          copy_now(device, copies);
        });
  }

  std::unique_ptr<Group> host_;
  const kernels::Device& device_;
};

}  // namespace

std::unique_ptr<Group> staged_group(std::unique_ptr<Group> host, const kernels::Device& device) {
  return std::make_unique<StagedGroup>(std::move(host), device);
}

}  // namespace longhaul::comm
