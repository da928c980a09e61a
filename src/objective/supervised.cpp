#include "longhaul/objective/objective.hpp"

namespace longhaul::objective {

using at::Tensor;

void Supervised::run(int64_t /*micro_batch*/, const nn::HeadPass& head, const nn::Totals& totals) {
  for (const nn::TokenTile& chunk : head.chunks()) {
    const Tensor logits = head.logits(chunk), summary = head.summarize(chunk, logits);
    const Tensor weights = chunk.of(head.batch().weights);
    const Tensor losses = head.trains() ? head.cross_entropy(chunk, logits, summary, weights, dft_)
                                        : log_probabilities(summary).neg_().mul_(weights);
    if (head.trains()) head.backward(chunk, logits);
    if (head.context().split.rank() != 0) continue;
    totals.add(nn::Totals::kLoss, losses);
    totals.add(nn::Totals::kCorrect, is_correct(summary, chunk.of(head.batch().targets)));
  }
}

}  // namespace longhaul::objective
