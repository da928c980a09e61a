#pragma once

#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <vector>

#include "longhaul/plan/pair_work.hpp"
#include "longhaul/plan/trained_share.hpp"
#include "longhaul/shards/stored_state.hpp"
#include "longhaul/train/frozen_model.hpp"
#include "longhaul/train/stage_runner.hpp"

namespace longhaul::data {
struct ModelFacts;
}

namespace longhaul::train {

class PictureSupply;

// In place of both scores of a pair that had a broken picture when it was scored. Training leaves such a pair out.
constexpr double kUnscored = std::numeric_limits<double>::infinity();

// A step's global batch. Every rank gets the same, and reads only the rows dealt to it.
struct StepRows {
  std::vector<RowSize> sizes;
  std::function<Row(int64_t index)> read;
  int64_t step = 0;               // with the seed, it decides what dropout drops
  std::vector<double> reference;  // its score of each document of each row; empty where Workload::frozen gives them
  PatchSource patches;            // a trainer that reads pictures sets it itself
  std::shared_ptr<const StepRows> upcoming;  // the next step's, if known, whose pictures are decoded meanwhile
};

// Lets a long step be given up. After every `interval` micro-batches, all ranks call `wanted` with the share done.
struct Interruption {
  int64_t interval = INT32_MAX;
  std::function<bool(double done)> wanted;
};

// The same on every rank, but for own_flops.
struct StepResult {
  double loss = 0, gradient_norm = 0, correct = 0;
  int64_t tokens = 0, targets = 0, micro_batches = 0;
  double flops = 0, own_flops = 0;  // of the whole model on all rows, and on this data rank's
  Metrics metrics;
  bool has_pictures = false;
  double picture_wait_seconds = 0;  // of the rank that waited longest
  std::vector<LayerLoad> loads;     // of a training step, for each layer that has experts

  bool is_finite() const;
};

// The model, its state and its ranks. Every call is collective. It knows nothing of files, schedules or time.
class Trainer {
 public:
  // The arguments must outlive the trainer. The layout is the same on all ranks.
  Trainer(const Workload& work, const Layout& layout, const cluster::Communicator& ranks, const kernels::Device& device,
          comm::Transport& transport);

  // Failures, and a request to stop, are thrown as cluster::Agreed. Returns the frozen weights' digest.
  std::string load(const weights::Source& trained, const weights::Source& frozen);
  std::string load_frozen_model(const weights::Source& source);  // the same for Workload::frozen; see is_own_reference

  // From now on the rows' pictures are decoded as this model takes them; see PictureSupply.
  void read_pictures_for(const data::ModelFacts& model);

  // Nothing if it was given up. Here alone, and in each layer of experts, the host waits for the device.
  // A result that is not finite is computed once more without the kernels' shortcuts, if any rank took one.
  std::optional<StepResult> compute_gradient(const StepRows& rows, const Interruption& interruption = {});

  // The loss and the count of correct targets over any number of rows, without dropout. It changes no state.
  std::optional<StepResult> evaluate(const StepRows& rows, const Interruption& interruption = {});

  // For rows of pairs: each document's score (see objective/scoring.hpp) or kUnscored, row after row. It changes no
  // state.
  std::optional<std::vector<double>> score(const StepRows& rows, const Interruption& interruption = {});

  // Clips that gradient and applies it. `update` counts from 1; the last argument is Progress's, this update counted.
  void apply_gradient(const StepResult& result, double learning_rate, int64_t update, int64_t updates_without_pictures);

  // See shards::SavedShare; the regions are ready to be read.
  std::vector<checkpoint::Region> regions(bool with_moments, bool copy);
  int64_t saved_bytes(bool with_moments) const { return share_.bytes(with_moments); }

  // Waits for all work in flight. Call it before the trainer goes.
  void settle();

  Timers& timers() { return timers_; }

 private:
  enum class Pass { training, evaluation, frozen };  // the last is an evaluation of Workload::frozen

  struct Course {
    Pass pass = Pass::training;
    Sides sides = Sides::both;
  };

  // What is computed of each row, what that costs, and each data rank's rows.
  struct Dealt {
    std::vector<RowSize> sizes;
    std::vector<double> costs;
    std::vector<std::vector<int64_t>> shares;
  };
  Dealt deal(const StepRows& rows, Sides sides) const;

  bool scores_reference(const StepRows& rows) const;
  std::vector<Sides> courses_of(const StepRows& rows) const;  // that run() takes, in order

  // For each micro-batch of this rank in these courses. They refer to `rows`.
  std::vector<std::function<std::vector<Picture>()>> pictures_to_take(const StepRows& rows,
                                                                      const std::vector<Sides>& courses) const;
  using Computation = std::function<std::optional<StepResult>(const StepRows& rows)>;
  std::optional<StepResult> with_pictures(const StepRows& rows, const Computation& compute);
  std::optional<std::vector<double>> score_sound(const StepRows& rows, const Interruption& interruption);

  // Under the run's objective, or the one given.
  std::optional<StepResult> run(Pass pass, const StepRows& rows, const Interruption& interruption);
  std::optional<StepResult> run(Pass pass, const StepRows& rows, objective::Objective& objective,
                                const Interruption& interruption);
  std::optional<StepResult> run_pairs(Pass pass, const StepRows& rows, const Interruption& interruption);

  // These two leave their results on the device. The scores are [pairs,sides], and only the last stage has them.
  std::optional<StepResult> carry_out(const Course& course, const StepRows& rows, objective::Objective& objective,
                                      const nn::Totals& totals, const Interruption& interruption);
  std::optional<at::Tensor> score_on_device(const Course& course, const StepRows& rows,
                                            const Interruption& interruption);

  nn::Totals make_totals(const objective::Objective& objective) const;
  void read_totals(Pass pass, const nn::Totals& totals, StepResult& result);
  void read_routers(StepResult& result) const;

  const Workload& work_;
  const Layout& layout_;
  cluster::Communicator ranks_;
  const kernels::Device& device_;
  comm::Transport& transport_;
  Groups groups_;
  TrainedShare trained_;
  nn::Decoder decoder_;
  shards::ParamStore store_;
  shards::AdamW optimizer_;
  shards::SavedShare share_;
  Timers timers_;
  StageRunner runner_;
  std::optional<RouterTotals> routers_;  // of the latest training step, if the model has experts
  std::optional<FrozenModel> frozen_;
  std::shared_ptr<PictureSupply> pictures_;
};

}  // namespace longhaul::train
