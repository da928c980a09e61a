// Each preference loss, written as its paper has it and differentiated by autograd.
#include "longhaul/objective/preference_loss.hpp"

#include <ATen/ops/log_sigmoid.h>
#include <ATen/ops/tensor.h>
#include <gmock/gmock.h>

namespace longhaul::objective {
namespace {

using at::Tensor;

Tensor table(const std::vector<double>& values, int64_t columns) {
  return at::tensor(values, at::kDouble).view({-1, columns});
}

RunConfig config_of(const std::string& type, const std::string& loss = "sigmoid", double noise = 0) {
  RunConfig run = default_config();
  run.rlhf_type = type;
  run.loss_type = loss;
  run.label_smoothing = noise;
  run.beta = 0.3;
  run.simpo_gamma = 0.7;
  run.desirable_weight = 1.5;
  run.undesirable_weight = 0.25;
  return run;
}

class PreferenceLoss : public testing::Test {
 protected:
  void expect_as(const Judgement& judged, const Tensor& losses) const {
    scores.mutable_grad().reset();
    losses.sum().backward({}, true);
    EXPECT_TRUE(judged.losses.allclose(losses.flatten(), 1e-12, 1e-14)) << judged.losses << losses;
    EXPECT_TRUE(judged.slopes.allclose(scores.grad(), 1e-10, 1e-14)) << judged.slopes << scores.grad();
  }

  Judgement judge(const RunConfig& run) const {
    return judge_pairs(
        run,
        {.scores = scores.detach(), .targets = targets, .reference = run.rlhf_type == "dpo" ? reference : Tensor()});
  }

  static Tensor lead(const Tensor& merits) { return merits.select(1, 0) - merits.select(1, 1); }
  static Tensor cost(const Tensor& z) { return -at::log_sigmoid(z); }

  // Close calls, a tie, and leads at which an exponential overflows.
  const Tensor scores = table({-3, -7, -40, -2.5, -0.01, -0.02, -5, -5, -9000, -11, -12, -8000}, 2).requires_grad_();
  const Tensor reference = table({-4, -6, -31, -9, -1, -0.5, -6, -6, -20, -10, -13, -30}, 2);
  const Tensor targets = table({2, 5, 17, 1, 1, 1, 3, 3, 900, 4, 6, 7}, 2);
};

TEST_F(PreferenceLoss, DpoInEachForm) {
  const Tensor z = 0.3 * lead(scores - reference);
  expect_as(judge(config_of("dpo")), cost(z));
  expect_as(judge(config_of("dpo", "sigmoid", 0.2)), 0.8 * cost(z) + 0.2 * cost(-z));
  expect_as(judge(config_of("dpo", "robust", 0.2)), (0.8 * cost(z) - 0.2 * cost(-z)) / 0.6);
  expect_as(judge(config_of("dpo", "hinge")), (1 - z).relu());
  expect_as(judge(config_of("dpo", "ipo")), (lead((scores - reference) / targets) - 1 / 0.6).square());
  EXPECT_TRUE(judge(config_of("dpo", "ipo")).rewards.allclose(0.3 * (scores - reference)));
}

TEST_F(PreferenceLoss, WithoutAReference) {
  const Tensor means = scores / targets, sums = 0.3 * lead(scores), z = 0.3 * lead(means) - 0.7;
  expect_as(judge(config_of("cpo", "sigmoid", 0.1)), 0.9 * cost(sums) + 0.1 * cost(-sums));
  expect_as(judge(config_of("simpo", "auto", 0.1)), 0.9 * cost(z) + 0.1 * cost(-z));
  expect_as(judge(config_of("orpo", "auto")), 0.3 * cost(lead(means - (-means.exp()).log1p())));
  EXPECT_TRUE(judge(config_of("cpo")).rewards.allclose(0.3 * scores));
  for (const char* type : {"simpo", "orpo"}) EXPECT_TRUE(judge(config_of(type)).rewards.allclose(0.3 * means));
}

TEST_F(PreferenceLoss, OrpoStaysFiniteForAnAnswerThatIsCertain) {
  const Judgement judged =
      judge_pairs(config_of("orpo"), {.scores = table({0, -2, -2, 0, 0, 1e-7}, 2), .targets = targets.narrow(0, 0, 3)});
  EXPECT_TRUE(judged.losses.isfinite().all().item<bool>());
  EXPECT_TRUE(judged.slopes.isfinite().all().item<bool>());
  EXPECT_LT(judged.losses[0].item<double>(), 1e-6);
  EXPECT_GT(judged.slopes[1][1].item<double>(), 0);
}

TEST_F(PreferenceLoss, Kto) {
  const Tensor desirable = table({1, 0, 0, 1, 1, 1, 0, 0, 1, 0, 1, 0}, 1);
  const Tensor gains = (scores - reference).view({-1, 1});
  Judgement judged =
      judge_examples(config_of("kto"), {.scores = scores.detach().view({-1, 1}), .reference = reference.view({-1, 1})},
                     desirable, at::tensor(0.4, at::kDouble));
  judged.slopes = judged.slopes.view({-1, 2});
  expect_as(judged, (1.5 * (1 - (0.3 * (gains - 0.4)).sigmoid()))
                        .where(desirable == 1, 0.25 * (1 - (0.3 * (0.4 - gains)).sigmoid())));
}

}  // namespace
}  // namespace longhaul::objective
