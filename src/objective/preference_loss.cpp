#include "longhaul/objective/preference_loss.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/ops/log_sigmoid.h>
#include <ATen/ops/ones_like.h>
#include <ATen/ops/stack.h>

#include <limits>

namespace longhaul::objective {
namespace {

using at::Tensor;

// Log-probabilities are float32, in which one that is closer to 0 than this is 0. The odds of that are infinite.
constexpr double kSurestLogProbability = -std::numeric_limits<float>::epsilon() / 2;

// A function's values and its derivatives.
struct Curve {
  Tensor value, slope;
};

// kept * -log(sigmoid(z)) + flipped * -log(sigmoid(-z)), where z = scale * lead - margin.
struct Logistic {
  double scale = 1, margin = 0, kept = 1, flipped = 0;

  Curve operator()(const Tensor& lead) const {
    const Tensor z = scale * lead - margin;
    return {.value = -kept * at::log_sigmoid(z) - flipped * at::log_sigmoid(-z),
            .slope = scale * (flipped * z.sigmoid() - kept * (-z).sigmoid())};
  }
};

// Of the chosen answer's lead in merit.
Curve loss_of(const RunConfig& run, const Tensor& lead) {
  const double beta = *run.beta, noise = run.label_smoothing;
  if (run.rlhf_type == "orpo") return Logistic{.kept = beta}(lead);
  if (run.loss_type == "hinge") {
    const Tensor shortfall = (1 - beta * lead).relu();
    return {.value = shortfall, .slope = -beta * shortfall.sign()};
  }
  if (run.loss_type == "ipo") {
    const Tensor miss = lead - 1 / (2 * beta);
    return {.value = miss.square(), .slope = 2 * miss};
  }
  if (run.loss_type == "robust") {
    return Logistic{.scale = beta, .kept = (1 - noise) / (1 - 2 * noise), .flipped = -noise / (1 - 2 * noise)}(lead);
  }
  const double margin = run.rlhf_type == "simpo" ? run.simpo_gamma : 0;
  return Logistic{.scale = beta, .margin = margin, .kept = 1 - noise, .flipped = noise}(lead);
}

// What is compared of two answers, from the gain in score over any reference.
Curve merit_of(const RunConfig& run, const Tensor& gains, const Tensor& targets) {
  if (run.rlhf_type == "orpo") {  // the log of the odds p / (1 - p)
    const Tensor mean = (gains / targets).clamp_max(kSurestLogProbability), rest = -mean.expm1();
    return {.value = mean - rest.log(), .slope = (rest * targets).reciprocal()};
  }
  if (run.rlhf_type == "simpo" || run.loss_type == "ipo")
    return {.value = gains / targets, .slope = targets.reciprocal()};
  return {.value = gains, .slope = at::ones_like(gains)};
}

}  // namespace

Judgement judge_pairs(const RunConfig& run, const Answers& answers) {
  const Tensor gains = answers.reference.defined() ? answers.scores - answers.reference : answers.scores;
  const Curve merit = merit_of(run, gains, answers.targets);
  const Curve loss = loss_of(run, merit.value.select(1, 0) - merit.value.select(1, 1));
  const bool by_mean = run.rlhf_type == "orpo" || run.rlhf_type == "simpo";
  const Tensor logps = by_mean ? answers.scores / answers.targets : answers.scores;
  return {.losses = loss.value,
          .slopes = at::stack({loss.slope, -loss.slope}, 1) * merit.slope,
          .rewards = *run.beta * (by_mean ? logps : gains),
          .logps = logps};
}

double cross_entropy_share(const RunConfig& run) {
  if (run.rlhf_type == "dpo") return run.rpo_alpha;
  if (run.rlhf_type == "cpo" || run.rlhf_type == "simpo") return run.cpo_alpha;
  return run.rlhf_type == "orpo" ? 1 : 0;
}

// weight * sigmoid(z), where z is beta * (gain - baseline) for an undesirable example, and else its negative.
Judgement judge_examples(const RunConfig& run, const Answers& answers, const Tensor& desirable,
                         const Tensor& baseline) {
  const Tensor gains = answers.scores - answers.reference, scale = *run.beta * (1 - 2 * desirable);
  const Tensor weights = run.desirable_weight * desirable + run.undesirable_weight * (1 - desirable);
  const Tensor z = scale * (gains - baseline), losses = weights * z.sigmoid();
  return {.losses = losses.squeeze(1),
          .slopes = losses * (-z).sigmoid() * scale,
          .rewards = *run.beta * gains,
          .logps = answers.scores};
}

}  // namespace longhaul::objective
