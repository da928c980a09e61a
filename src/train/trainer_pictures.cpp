// The trainer's part in reading pictures ahead: it knows which of them each rank will take.
#include <numeric>
#include <utility>

#include "longhaul/objective/scoring.hpp"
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
      [&](const StepRows& sound) { return (result = compute(sound)).has_value(); });
  if (result) result->picture_wait_seconds = waited;
  return result;
}

// StepRows::reference loses the entries of the pairs that are left out, so numbers put there say which remain.
std::optional<std::vector<double>> Trainer::score(const StepRows& rows, const Interruption& interruption) {
  if (!pictures_) return score_sound(rows, interruption);
  StepRows numbered = rows;
  numbered.reference.resize(2 * objective::PairNumbers(rows.sizes).count());
  std::iota(numbered.reference.begin(), numbered.reference.end(), 0.0);
  std::optional<std::vector<double>> all;
  const auto score = [&](const StepRows& sound) {
    all.reset();
    const std::optional<std::vector<double>> scores = score_sound(sound, interruption);
    if (!scores) return false;
    all.emplace(numbered.reference.size(), kUnscored);
    for (size_t at = 0; at < scores->size(); ++at) (*all)[static_cast<size_t>(sound.reference[at])] = (*scores)[at];
    return true;
  };
  pictures_->run(numbered, [&](const StepRows& step) { return pictures_to_take(step, {Sides::both}); }, score);
  return all;
}

}  // namespace longhaul::train
