#pragma once

#include <functional>
#include <map>
#include <vector>

#include "longhaul/parallel/halo.hpp"
#include "longhaul/parallel/prompt_stop.hpp"

namespace longhaul::parallel {

// Attention over zigzag chunks (see TokenShard). Keys and values circle while each rank attends to those in hand, with
// two or three kernel calls a stop however many documents there are.
class Ring final : public nn::AttentionCore {
 public:
  Ring(comm::Group& group, const kernels::Device& device, const std::vector<int32_t>& spans,
       const std::vector<int32_t>& shared = {});

  at::Tensor forward(const kernels::Qkv& qkv, const nn::AttentionOptions& options, nn::AttentionSaved& saved) override;
  kernels::Qkv backward(const at::Tensor& grad_out, const nn::AttentionOptions& options,
                        const nn::AttentionSaved& saved) override;

 private:
  kernels::Attended attend(const kernels::Qkv& qkv);

  // Calls `visit` with each rank's packed keys and values, this rank's first, while the next ones are on their way.
  void circle(const kernels::Qkv& qkv, const std::function<void(int source, const at::Tensor& kv)>& visit);
  comm::Pending pass_on(const at::Tensor& sent, const at::Tensor& received);

  // Null where the window hides nothing in this micro-batch.
  const Halo* halo_for(int64_t window);

  comm::Group& group_;
  const kernels::Device& device_;
  std::vector<int32_t> spans_, shared_;
  kernels::Segments chunks_;
  int64_t longest_document_ = 0;  // with its padding and its shared tokens
  std::map<int64_t, Halo> halos_;
  std::map<int, PromptStop> prompt_stops_;  // by the ring ranks that hold shared tokens
};

}  // namespace longhaul::parallel
