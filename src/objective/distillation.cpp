#include "longhaul/objective/distillation.hpp"

#include <algorithm>
#include <limits>

#include "longhaul/kernels/divergence.hpp"

namespace longhaul::objective {
namespace {

using at::Tensor;

constexpr double kLeftOut = -std::numeric_limits<double>::infinity();
constexpr const char *kDivergenceMetric = "divergence", *kNllMetric = "nll_loss";

// [ranks,n,columns], from each tensor rank's [n,columns].
Tensor of_all_ranks(const nn::TensorSplit& split, const Tensor& own) {
  return split.gather(own).unflatten(0, {split.size(), -1});
}

// Leaves out all but each token's `count` greatest logits in the whole vocabulary, and of equals keeps the first.
void keep_best(const nn::Context& context, const Share& rows, int64_t count, const Tensor& logits) {
  const nn::TensorSplit& split = context.split;
  const int64_t own = std::min(count, rows.count), offered = std::min(count, rows.padded), tokens = logits.size(0);
  const Tensor columns = context.kernels.best_columns(logits, own), values = logits.gather(1, columns);
  if (split.size() > 1) {
    const Tensor offer = values.new_full({tokens, offered}, kLeftOut);
    offer.narrow(1, 0, own).copy_(values);
    const Tensor offers = of_all_ranks(split, offer).transpose(0, 1).flatten(1).contiguous();  // in the order of ids
    const Tensor taken = context.kernels.best_columns(offers, std::min(count, offers.size(1)));
    const Tensor loses = offers.new_ones(offers.sizes(), at::kBool).scatter_(1, taken, false);
    values.masked_fill_(loses.narrow(1, split.rank() * offered, own), kLeftOut);
  }
  logits.fill_(kLeftOut).scatter_(1, columns, values);
}

}  // namespace

std::vector<std::string> Distillation::metrics() const { return {kDivergenceMetric, kNllMetric}; }

void Distillation::run(int64_t micro_batch, const nn::HeadPass& head, const nn::Totals& totals) {
  teacher_(micro_batch, [&](const nn::HeadPass& teacher) {
    for (const nn::TokenTile& chunk : head.chunks()) run_chunk(head, teacher, chunk, totals);
  });
}

Tensor Distillation::teacher_logits(const nn::HeadPass& teacher, const nn::TokenTile& chunk) const {
  Tensor logits = teacher.logits(chunk);
  logits.slice(1, std::max<int64_t>(0, shared_tokens_ - teacher.rows().first)).fill_(kLeftOut);
  if (run_.gkd_logits_topk && *run_.gkd_logits_topk < shared_tokens_) {
    keep_best(teacher.context(), teacher.rows(), *run_.gkd_logits_topk, logits);
  }
  return logits;
}

void Distillation::run_chunk(const nn::HeadPass& head, const nn::HeadPass& teacher, const nn::TokenTile& chunk,
                             const nn::Totals& totals) const {
  const kernels::Kernels& kernels = head.context().kernels;
  const nn::TensorSplit& split = head.context().split;
  const Tensor taught = teacher_logits(teacher, chunk), logits = head.logits(chunk);
  const kernels::Divergence divergence{.student = logits,
                                       .teacher = taught,
                                       .student_cap = head.cap(),
                                       .teacher_cap = teacher.cap(),
                                       .temperature = run_.temperature,
                                       .beta = *run_.beta};
  const Tensor summary = head.summarize(chunk, logits), weights = chunk.of(head.batch().weights);
  Tensor norms = kernels.divergence_norms(divergence);
  if (split.size() > 1) norms = of_all_ranks(split, norms).logsumexp(0);
  Tensor sums = kernels.divergence_sums(divergence, norms);
  if (split.size() > 1) sums = of_all_ranks(split, sums).sum(0);

  if (head.trains()) {
    kernels.divergence_gradient(divergence, norms, sums, weights, taught);  // which is then no longer needed
    if (run_.sft_alpha > 0) {
      head.cross_entropy(chunk, logits, summary, weights.mul(run_.sft_alpha));
      taught.add_(logits);
    }
    head.backward(chunk, taught);
  }
  if (split.rank() != 0) return;
  const Tensor divergences = sums.select(1, kernels::kDivergence), surprises = log_probabilities(summary).neg_();
  const Tensor losses = run_.sft_alpha > 0 ? divergences.add(surprises, run_.sft_alpha) : divergences;
  totals.add(nn::Totals::kLoss, losses.mul(weights));
  totals.add(nn::Totals::kCorrect, is_correct(summary, chunk.of(head.batch().targets)));
  totals.add(kDivergenceMetric, divergences, static_cast<double>(chunk.count));
  totals.add(kNllMetric, surprises, static_cast<double>(chunk.count));
}

}  // namespace longhaul::objective
