#include "comm/checked_group.hpp"

#include <functional>
#include <utility>

#include "longhaul/base/error.hpp"

namespace longhaul::comm {
namespace {

bool overlap(const Tensor& a, const Tensor& b) {
  const auto first = bytes_of(a), second = bytes_of(b);
  return std::less()(first.data(), second.data() + second.size()) &&
         std::less()(second.data(), first.data() + first.size());
}

class CheckedGroup final : public Group {
 public:
  CheckedGroup(std::unique_ptr<Group> wire, at::Device place, std::string label)
      : wire_(std::move(wire)), place_(place), label_(std::move(label)) {}

  int rank() const override { return wire_ ? wire_->rank() : 0; }
  int size() const override { return wire_ ? wire_->size() : 1; }

  Pending all_reduce(const Tensor& values) override {
    check_tensor("all_reduce", values);
    check_summable("all_reduce", values);
    return wire_ && values.numel() > 0 ? wire_->all_reduce(values) : Pending();
  }

  Pending all_gather(const Tensor& whole, const Tensor& part) override {
    check_part("all_gather", whole, part);
    return wire_ && part.numel() > 0 ? wire_->all_gather(whole, part) : copy(whole, part);
  }

  Pending reduce_scatter(const Tensor& part, const Tensor& whole) override {
    check_part("reduce_scatter", whole, part);
    check_summable("reduce_scatter", whole);
    return wire_ && part.numel() > 0 ? wire_->reduce_scatter(part, whole) : copy(part, whole);
  }

  Pending all_to_all(const Tensor& received, const Tensor& sent) override {
    check_pair("all_to_all", received, sent);
    if (received.numel() != sent.numel() || sent.numel() % size() != 0) {
      misuse("all_to_all", "cannot deal ", sent.numel(), " elements into ", received.numel(), " among ", size());
    }
    if (overlap(received, sent)) misuse("all_to_all", "cannot work in place");
    return wire_ && sent.numel() > 0 ? wire_->all_to_all(received, sent) : copy(received, sent);
  }

  Pending exchange(const std::vector<Message>& sends, const std::vector<Message>& receives) override {
    const auto real_sends = with_content(sends), real_receives = with_content(receives);
    return real_sends.empty() && real_receives.empty() ? Pending() : wire_->exchange(real_sends, real_receives);
  }

 private:
  template <class... Parts>
  [[noreturn]] void misuse(const char* operation, const Parts&... parts) const {
    fail(operation, " in the ", label_, " group: ", parts...);
  }

  void check_tensor(const char* operation, const Tensor& tensor) const {
    if (!tensor.defined() || !tensor.is_contiguous()) misuse(operation, "needs contiguous tensors");
    if (tensor.device().type() != place_.type())
      misuse(operation, "a tensor is on ", tensor.device(), ", not ", place_);
  }

  void check_summable(const char* operation, const Tensor& tensor) const {
    const at::ScalarType type = tensor.scalar_type();
    if (type != at::kDouble && type != at::kFloat && type != at::kBFloat16 && type != at::kHalf) {
      misuse(operation, "cannot sum ", type);
    }
  }

  void check_pair(const char* operation, const Tensor& a, const Tensor& b) const {
    check_tensor(operation, a);
    check_tensor(operation, b);
    if (a.scalar_type() != b.scalar_type()) misuse(operation, "mixes ", a.scalar_type(), " and ", b.scalar_type());
  }

  void check_part(const char* operation, const Tensor& whole, const Tensor& part) const {
    check_pair(operation, whole, part);
    if (whole.numel() != part.numel() * size()) {
      misuse(operation, whole.numel(), " elements are not ", size(), " parts of ", part.numel());
    }
    if (overlap(whole, part) && bytes_of(part).data() != bytes_of(whole).data() + rank() * part.nbytes()) {
      misuse(operation, "in place, the part must be this rank's own");
    }
  }

  std::vector<Message> with_content(const std::vector<Message>& messages) const {
    std::vector<Message> kept;
    for (const Message& message : messages) {
      check_tensor("exchange", message.tensor);
      if (message.peer < 0 || message.peer >= size() || message.peer == rank()) {
        misuse("exchange", "rank ", rank(), " of ", size(), " has no peer ", message.peer);
      }
      if (message.tensor.numel() > 0) kept.push_back(message);
    }
    return kept;
  }

  static Pending copy(const Tensor& to, const Tensor& from) {
    if (to.numel() > 0 && to.data_ptr() != from.data_ptr()) to.view(-1).copy_(from.view(-1));
    return {};
  }

  std::unique_ptr<Group> wire_;
  at::Device place_;
  std::string label_;
};

}  // namespace

std::unique_ptr<Group> checked_group(std::unique_ptr<Group> wire, at::Device place, std::string label) {
  return std::make_unique<CheckedGroup>(std::move(wire), place, std::move(label));
}

}  // namespace longhaul::comm
