#pragma once

#include <span>
#include <string>
#include <vector>

#include "longhaul/nn/head_pass.hpp"
#include "longhaul/nn/totals.hpp"

namespace longhaul::objective {

// What one pass over some rows minimizes or measures. Only the last stage's ranks call it, for the same micro-batches
// in the same order. None of it makes the host wait for the device.
class Objective {
 public:
  virtual ~Objective() = default;

  // Those that it adds to the totals.
  virtual std::vector<std::string> metrics() const { return {}; }

  // Before a micro-batch's forward pass. `places` are those of its rows among the pass's.
  virtual void prepare(int64_t /*micro_batch*/, std::span<const int64_t> /*places*/, std::span<const Row> /*rows*/) {}

  // Adds to the totals, and if the head trains, gives it the gradient of every chunk's logits.
  virtual void run(int64_t micro_batch, const nn::HeadPass& head, const nn::Totals& totals) = 0;
};

// Cross-entropy, by the tokens' weights. With `dft` the loss that trains is DFT's; the one that is measured never is.
class Supervised final : public Objective {
 public:
  explicit Supervised(bool dft = false) : dft_(dft) {}

  void run(int64_t micro_batch, const nn::HeadPass& head, const nn::Totals& totals) override;

 private:
  bool dft_;
};

// [n] wide, from HeadPass::summarize.
inline at::Tensor log_probabilities(const at::Tensor& summary) {
  return summary.select(1, kernels::kTargetLogit).sub(summary.select(1, kernels::kLogSumExp));
}

// [n] bool: whether the likeliest token is the target.
inline at::Tensor is_correct(const at::Tensor& summary, const at::Tensor& targets) {
  return summary.select(1, kernels::kBestToken).eq(targets);
}

}  // namespace longhaul::objective
