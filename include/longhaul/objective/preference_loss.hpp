#pragma once

#include <ATen/core/Tensor.h>

#include "longhaul/config/run_config.hpp"

// The preference losses and their derivatives, as functions of scores. An answer's score is the sum of its targets'
// log-probabilities. All tensors are float64, with a row for each of P samples and a column for each of its answers:
// the chosen and the rejected, or KTO's one.
namespace longhaul::objective {

struct Answers {
  at::Tensor scores;
  at::Tensor targets;    // how many each has
  at::Tensor reference;  // its scores, if the objective has one
};

struct Judgement {
  at::Tensor losses;  // [P]
  at::Tensor slopes;  // of a sample's loss, by each score
  at::Tensor rewards;
  at::Tensor logps;  // as they are logged: the scores, or a target's mean where the loss takes that
};

// DPO, ORPO, SimPO or CPO, without the cross-entropy.
Judgement judge_pairs(const RunConfig& run, const Answers& answers);

// The multiple of the chosen answers' cross-entropy that the objective adds.
double cross_entropy_share(const RunConfig& run);

// KTO. `desirable` [P,1] is 1 or 0, and `baseline` has one value.
Judgement judge_examples(const RunConfig& run, const Answers& answers, const at::Tensor& desirable,
                         const at::Tensor& baseline);

}  // namespace longhaul::objective
