#include "longhaul/objective/preference.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/ops/tensor.h>

#include <algorithm>
#include <ranges>
#include <utility>

namespace longhaul::objective {
namespace {

using at::Tensor;
using nn::Totals;

constexpr const char *kChosenReward = "rewards/chosen", *kRejectedReward = "rewards/rejected",
                     *kMargin = "rewards/margins", *kAccuracy = "rewards/accuracies", *kChosenLogp = "logps/chosen",
                     *kRejectedLogp = "logps/rejected", *kNll = "nll_loss", *kBaseline = "kl";

std::vector<double> targets_by_document(std::span<const Row> rows) {
  std::vector<double> counts;
  for (const Row& row : rows) {
    auto first = row.labels.begin();
    for (const int32_t length : row.document_lengths) {
      counts.push_back(static_cast<double>(length - std::count(first, first + length, kNoLabel)));
      first += length;
    }
  }
  return counts;
}

}  // namespace

Preference::Preference(const RunConfig& run, Pass pass, std::vector<comm::Group*> sequence,
                       const kernels::Device& device)
    : run_(run), pass_(std::move(pass)), sequence_(std::move(sequence)), device_(device), numbers_(pass_.sizes) {
  int64_t targets = 0;
  for (const RowSize& size : pass_.sizes) targets += size.chosen_targets;
  nll_weight_ = cross_entropy_share(run) / static_cast<double>(std::max<int64_t>(1, targets));
  if (sides() == 1) baseline_ = (pass_.mismatched - pass_.reference.narrow(1, 1, 1)).mean().clamp_min(0);
}

std::vector<std::string> Preference::metrics() const {
  return {kChosenReward, kRejectedReward, kAccuracy, kChosenLogp, kRejectedLogp, kNll, kBaseline};
}

void Preference::complete(Metrics& metrics) {
  if (!metrics.contains(kChosenReward) || !metrics.contains(kRejectedReward)) return;
  const Mean &chosen = metrics[kChosenReward], &rejected = metrics[kRejectedReward];
  const double count = std::min(chosen.count, rejected.count);
  metrics[kMargin] = {.sum = (chosen.value() - rejected.value()) * count, .count = count};
}

void Preference::prepare(int64_t micro_batch, std::span<const int64_t> places, std::span<const Row> rows) {
  const auto upload = [&](const std::vector<double>& values, int64_t columns) {
    return device_.upload(at::tensor(values, at::kDouble)).view({std::ssize(values) / columns, columns});
  };
  Samples& samples = samples_[micro_batch];
  samples.answers.targets = upload(targets_by_document(rows), 2).narrow(1, 0, sides());
  for (const int64_t place : places) samples.first_targets += static_cast<double>(pass_.sizes[place].chosen_targets);
  if (pass_.reference.defined()) {
    samples.answers.reference =
        pass_.reference.index_select(0, nn::upload_indices(device_, numbers_.of(places))).narrow(1, 0, sides());
  }
  if (sides() == 2) return;
  std::vector<double> desirable;
  for (const Row& row : rows) {
    for (const Pair& pair : row.pairs) samples.desirables += desirable.emplace_back(pair.desirable);
  }
  samples.desirable = upload(desirable, 1);
}

// The weights exist only once every target is scored. Where the table is frozen, they can scale the gradient of the
// head's input afterwards. Else the logits are computed again, but for the last chunk's, which are still there.
void Preference::run(int64_t micro_batch, const nn::HeadPass& head, const Totals& totals) {
  const Tensor& weights = head.batch().weights;
  const std::vector<nn::TokenTile> chunks = head.chunks();
  const Tensor summaries = weights.new_empty({weights.size(0), kernels::kLogitSummaryColumns});
  const auto backward = [&](const nn::TokenTile& chunk, const Tensor& logits, const Tensor& token_weights) {
    head.cross_entropy(chunk, logits, chunk.of(summaries), chunk.of(token_weights));
    head.backward(chunk, logits);
  };
  const bool scales_afterwards = head.trains() && !head.trains_table();
  Tensor logits;
  for (const nn::TokenTile& chunk : chunks) {
    logits.reset();
    logits = head.logits(chunk);
    chunk.of(summaries).copy_(head.summarize(chunk, logits));
    if (scales_afterwards) backward(chunk, logits, weights);
  }
  const Tensor factors = judge(std::move(samples_.extract(micro_batch).mapped()), head, summaries, totals);
  if (scales_afterwards) return head.scale_gradients(factors);
  if (!head.trains()) return;
  const Tensor weighted = factors * weights;
  for (const nn::TokenTile& chunk : chunks | std::views::reverse) {
    backward(chunk, logits.defined() ? std::exchange(logits, {}) : head.logits(chunk), weighted);
  }
}

Tensor Preference::judge(Samples samples, const nn::HeadPass& head, const Tensor& summaries,
                         const Totals& totals) const {
  const nn::MicroBatch& batch = head.batch();
  Answers& answers = samples.answers;
  answers.scores = own_scores(batch, log_probabilities(summaries), answers.targets.numel()).view_as(answers.targets);
  for (comm::Group* group : sequence_) {
    if (group->size() > 1) group->all_reduce(answers.scores).wait();
  }
  Judgement judgement =
      sides() == 2 ? judge_pairs(run_, answers) : judge_examples(run_, answers, samples.desirable, baseline_);
  const auto pairs = static_cast<double>(numbers_.count());
  judgement.losses.div_(pairs).sub_(answers.scores.select(1, 0), nll_weight_);
  judgement.slopes.div_(pairs).select(1, 0).sub_(nll_weight_);

  if (head.context().split.rank() == 0) {
    totals.add(Totals::kCorrect, is_correct(summaries, batch.targets).logical_and(batch.documents % sides() == 0));
    const auto is_first = [](const comm::Group* group) { return group->rank() == 0; };
    if (std::ranges::all_of(sequence_, is_first)) report(samples, judgement, totals);
  }
  return judgement.slopes.flatten().neg().to(batch.weights.scalar_type()).index_select(0, batch.documents);
}

void Preference::report(const Samples& samples, const Judgement& judgement, const Totals& totals) const {
  const auto count = static_cast<double>(judgement.losses.size(0));
  totals.add(Totals::kLoss, judgement.losses);
  totals.add(kNll, -samples.answers.scores.select(1, 0), samples.first_targets);
  const auto add_sides = [&](const char* chosen, const char* rejected, const Tensor& values) {
    if (sides() == 2) {
      totals.add(chosen, values.select(1, 0), count);
      totals.add(rejected, values.select(1, 1), count);
    } else {
      totals.add(chosen, values * samples.desirable, samples.desirables);
      totals.add(rejected, values * (1 - samples.desirable), count - samples.desirables);
    }
  };
  add_sides(kChosenReward, kRejectedReward, judgement.rewards);
  add_sides(kChosenLogp, kRejectedLogp, judgement.logps);
  if (sides() == 2) {
    totals.add(kAccuracy, judgement.rewards.select(1, 0) > judgement.rewards.select(1, 1), count);
  } else {
    totals.add(kBaseline, baseline_ * count, count);
  }
}

}  // namespace longhaul::objective
