#pragma once

#include <map>
#include <span>
#include <vector>

#include "longhaul/comm/group.hpp"
#include "longhaul/objective/preference_loss.hpp"
#include "longhaul/objective/scoring.hpp"

namespace longhaul::objective {

// DPO, ORPO, SimPO, CPO and KTO. The head scores a micro-batch's answers, the sequence ranks sum the scores, and the
// loss's slope by a score then weighs that answer's cross-entropy. Tokens must come with their own weights, unscaled.
class Preference final : public Objective {
 public:
  // Of the whole pass. Tensors are float64, on the device, and read on the last stage only.
  struct Pass {
    std::span<const RowSize> sizes;
    at::Tensor reference;   // [pairs,2] scores, if the objective has a reference
    at::Tensor mismatched;  // for KTO: [pairs,1] scores of the second documents, which the head is then not given
  };

  // `sequence` are the groups that together divide a micro-batch's tokens.
  Preference(const RunConfig& run, Pass pass, std::vector<comm::Group*> sequence, const kernels::Device& device);

  std::vector<std::string> metrics() const override;
  void prepare(int64_t micro_batch, std::span<const int64_t> places, std::span<const Row> rows) override;
  void run(int64_t micro_batch, const nn::HeadPass& head, const nn::Totals& totals) override;

  // Adds what follows from the means over all ranks.
  static void complete(Metrics& metrics);

 private:
  // Of one micro-batch.
  struct Samples {
    Answers answers;
    at::Tensor desirable;
    double first_targets = 0, desirables = 0;
  };

  int64_t sides() const { return pass_.mismatched.defined() ? 1 : 2; }

  // Returns [N] wide: what the loss makes of each labelled token's cross-entropy, besides its own weight.
  at::Tensor judge(Samples samples, const nn::HeadPass& head, const at::Tensor& summaries,
                   const nn::Totals& totals) const;
  void report(const Samples& samples, const Judgement& judgement, const nn::Totals& totals) const;

  const RunConfig& run_;
  Pass pass_;
  std::vector<comm::Group*> sequence_;
  const kernels::Device& device_;
  PairNumbers numbers_;
  double nll_weight_ = 0;  // of each chosen answer's score
  at::Tensor baseline_;
  std::map<int64_t, Samples> samples_;  // of each micro-batch under way
};

}  // namespace longhaul::objective
