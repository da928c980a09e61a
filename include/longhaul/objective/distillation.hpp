#pragma once

#include <functional>
#include <utility>

#include "longhaul/config/run_config.hpp"
#include "longhaul/objective/objective.hpp"

namespace longhaul::objective {

// The divergence from a teacher at each target (see kernels/divergence.hpp), plus sft_alpha times the cross-entropy, by
// the tokens' weights.
class Distillation final : public Objective {
 public:
  // Lends `use` the teacher's head on a micro-batch. It has the student's rows of the vocabulary, and its chunks.
  using UseHead = std::function<void(const nn::HeadPass&)>;
  using Teacher = std::function<void(int64_t micro_batch, const UseHead& use)>;

  // `run` must outlive it. The ids from `shared_tokens` on only pad a vocabulary, and are not compared.
  Distillation(const RunConfig& run, int64_t shared_tokens, Teacher teacher)
      : run_(run), shared_tokens_(shared_tokens), teacher_(std::move(teacher)) {}

  std::vector<std::string> metrics() const override;
  void run(int64_t micro_batch, const nn::HeadPass& head, const nn::Totals& totals) override;

 private:
  at::Tensor teacher_logits(const nn::HeadPass& teacher, const nn::TokenTile& chunk) const;
  void run_chunk(const nn::HeadPass& head, const nn::HeadPass& teacher, const nn::TokenTile& chunk,
                 const nn::Totals& totals) const;

  const RunConfig& run_;
  int64_t shared_tokens_;
  Teacher teacher_;
};

}  // namespace longhaul::objective
