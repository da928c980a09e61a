#pragma once

#include <functional>
#include <optional>

#include "longhaul/objective/objective.hpp"

namespace longhaul::objective {

// The divergence from a teacher at each target (see kernels/divergence.hpp), by the tokens' weights.
class Distillation final : public Objective {
 public:
  struct Options {
    double beta = 0, temperature = 1;
    double sft_alpha = 0;          // this multiple of the cross-entropy is added
    std::optional<int64_t> top_k;  // only so many of the teacher's likeliest tokens are compared
    int64_t shared_tokens = 0;     // nor are the ids from this on, which only pad a vocabulary
  };

  // Lends `use` the teacher's head on a micro-batch. It has the student's rows of the vocabulary, and its chunks.
  using UseHead = std::function<void(const nn::HeadPass&)>;
  using Teacher = std::function<void(int64_t micro_batch, const UseHead& use)>;

  Distillation(Options options, Teacher teacher) : options_(options), teacher_(std::move(teacher)) {}

  std::vector<std::string> metrics() const override;
  void run(int64_t micro_batch, const nn::HeadPass& head, const nn::Totals& totals) override;

 private:
  at::Tensor teacher_logits(const nn::HeadPass& teacher, const nn::TokenTile& chunk) const;
  void run_chunk(const nn::HeadPass& head, const nn::HeadPass& teacher, const nn::TokenTile& chunk,
                 const nn::Totals& totals) const;

  Options options_;
  Teacher teacher_;
};

}  // namespace longhaul::objective
