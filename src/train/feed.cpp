#include "train/feed.hpp"

#include <utility>

#include "longhaul/plan/timeline.hpp"

#include "train/dataset_rows.hpp"

namespace longhaul::train {
namespace {

// The rows of a prepared dataset, in each epoch's order.
class PreparedFeed : public Feed {
 public:
  PreparedFeed(const RunConfig& run, std::unique_ptr<data::Dataset> dataset)
      : run_(run), dataset_(std::move(dataset)), scores_(ReferenceScores::make(run, dataset_.get())) {}

  std::optional<int64_t> rows() const override { return dataset_->rows(); }
  void measure(Workload& work) const override { measure_training(work, *dataset_); }
  ReferenceScores* reference_scores() override { return scores_.get(); }
  void settle(RunConfig& run) const override { settle_lengths(run, dataset_->size()); }
  std::string summary() const override { return dataset_->summary(); }

  void describe(checkpoint::Manifest& manifest) const override {
    manifest.data_fingerprint = dataset_->fingerprint();
    manifest.source.stop_tokens = dataset_->stop_tokens();
    manifest.source.chat_template = dataset_->chat_template();
  }

  void start(const checkpoint::Progress& progress, int64_t global_batch) override {
    order_ = std::make_unique<RowOrder>(run_, dataset_->rows(), global_batch,
                                        [this](int64_t row) { return dataset_->size_of(row).tokens; });
    cursor_ = {progress.epoch, progress.next_row};
  }

  StepRows next(const Say& /*say*/) override {
    after_step_ = cursor_;
    return rows_of(*dataset_, order_->take(after_step_), scores_.get());
  }

  std::shared_ptr<const StepRows> upcoming() override {
    DataCursor cursor = after_step_;
    return std::make_shared<const StepRows>(rows_of(*dataset_, order_->take(cursor), nullptr));
  }

  void commit(checkpoint::Progress& progress) override {
    cursor_ = after_step_;
    progress.epoch = cursor_.epoch;
    progress.next_row = cursor_.next_row;
    progress.stream_position.clear();
  }

  double epoch() const override {
    return static_cast<double>(cursor_.epoch) +
           static_cast<double>(cursor_.next_row) / static_cast<double>(dataset_->rows());
  }

 private:
  const RunConfig& run_;
  std::unique_ptr<data::Dataset> dataset_;
  std::unique_ptr<ReferenceScores> scores_;
  std::unique_ptr<RowOrder> order_;
  DataCursor cursor_, after_step_;
};

}  // namespace

std::unique_ptr<Feed> open_feed(const RunConfig& run, const data::ModelFacts& model, const cluster::Cluster& cluster) {
  if (run.streaming) return open_stream_feed(run, model, cluster.world());
  return std::make_unique<PreparedFeed>(run, data::load_dataset(run, model, cluster));
}

}  // namespace longhaul::train
