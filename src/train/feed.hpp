#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "longhaul/checkpoint/checkpoint.hpp"
#include "longhaul/data/dataset.hpp"
#include "longhaul/train/trainer.hpp"

#include "train/reference_scores.hpp"

namespace longhaul::train {

// Where the steps' rows come from. Every rank makes the same calls and gets the same answers.
class Feed {
 public:
  using Say = std::function<void(const std::string& line)>;

  virtual ~Feed() = default;

  virtual std::optional<int64_t> rows() const = 0;  // of an epoch; a stream does not know
  virtual void measure(Workload& work) const = 0;   // sets its rows

  // To be filled before next(), if the run has a reference. Null for a stream.
  virtual ReferenceScores* reference_scores() { return nullptr; }

  // Writes into `run` the values that were left to the data.
  virtual void settle(RunConfig& run) const = 0;

  // Sets the manifest's data fingerprint, stop tokens and chat template. A stream learns the last two as it goes.
  virtual void describe(checkpoint::Manifest& manifest) const = 0;

  // On rank 0, what is known of the data so far.
  virtual std::string summary() const = 0;

  // Goes to where the run stands. It and next() throw a failure, or a stop asked for meanwhile, as cluster::Agreed.
  virtual void start(const checkpoint::Progress& progress, int64_t global_batch) = 0;

  // The same rows again until commit(), so that a step can be given up.
  virtual StepRows next(const Say& say) = 0;

  // After next(): the rows that will follow, if they are known without waiting. They can be read until commit().
  virtual std::shared_ptr<const StepRows> upcoming() = 0;

  // Moves past the rows of next(), and notes the new position in `progress`.
  virtual void commit(checkpoint::Progress& progress) = 0;

  // The epochs done, with the share of the present one.
  virtual double epoch() const = 0;

  // As a launch ends, says what is still unsaid of the data.
  virtual void report(const Say& /*say*/) const {}
};

// Collective, and so is destroying it. `run` and `cluster` must outlive it. Failures are thrown as cluster::Agreed.
std::unique_ptr<Feed> open_feed(const RunConfig& run, const data::ModelFacts& model, const cluster::Cluster& cluster);

// What open_feed gives with `streaming`.
std::unique_ptr<Feed> open_stream_feed(const RunConfig& run, const data::ModelFacts& model,
                                       const cluster::Communicator& world);

}  // namespace longhaul::train
