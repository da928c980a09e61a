// The trainer's part in reading pictures ahead: it knows which of them each rank will take.
#include <utility>

#include "longhaul/plan/micro_batches.hpp"
#include "longhaul/plan/picture_shard.hpp"
#include "longhaul/train/trainer.hpp"

#include "train/picture_supply.hpp"

namespace longhaul::train {

void Trainer::read_pictures_for(const data::ModelFacts& model) {
  if (model.pictures) pictures_ = std::make_shared<PictureSupply>(work_, model, ranks_);
}

std::vector<std::function<std::vector<Picture>()>> Trainer::pictures_to_take(const StepRows& rows,
                                                                             const std::vector<Sides>& courses) const {
  std::vector<PictureSupply::Wanted> wanted;
  if (groups_.pipeline->rank() > 0) return wanted;
  for (const Sides sides : courses) {
    const Dealt dealt = deal(rows, sides);
    const std::vector<int64_t>& own = dealt.shares[layout_.mesh.index(ranks_.rank(), Axis::data)];
    for (std::vector<int64_t>& batch : split_into_micro_batches(own, dealt.sizes, layout_.batch)) {
      wanted.emplace_back([this, &rows, sides, batch = std::move(batch)] {
        std::vector<Row> taken;
        taken.reserve(batch.size());
        for (const int64_t row : batch) taken.push_back(sides_of(rows.read(row), sides));
        return pictures_of_rank(taken, layout_.mesh, ranks_.rank());
      });
    }
  }
  return wanted;
}

std::optional<StepResult> Trainer::with_pictures(const StepRows& rows, const Computation& compute) {
  if (!pictures_) return compute(rows);
  const std::vector<Sides> courses = courses_of(rows);
  std::optional<StepResult> result;
  const double waited = pictures_->run(
      rows, [&](const StepRows& step) { return pictures_to_take(step, courses); },
      [&](const StepRows& sound) { return (result = compute(sound)).has_value(); }, PictureSupply::Broken::masked);
  if (result) result->picture_wait_seconds = waited;
  return result;
}

// A score is kept for each document. That of one with a broken picture is never used, since training leaves it out.
std::optional<at::Tensor> Trainer::score_with_pictures(const StepRows& rows, const Interruption& interruption) {
  std::optional<at::Tensor> scores;
  const auto score = [&](const StepRows& step) {
    return (scores = score_on_device({.pass = Pass::evaluation}, step, interruption)).has_value();
  };
  if (pictures_) {
    const auto plan = [&](const StepRows& step) { return pictures_to_take(step, {Sides::both}); };
    pictures_->run(rows, plan, score, PictureSupply::Broken::black);
  } else {
    score(rows);
  }
  return scores;
}

}  // namespace longhaul::train
