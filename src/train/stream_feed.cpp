#include <algorithm>
#include <utility>

#include "longhaul/base/log.hpp"
#include "longhaul/cluster/agree.hpp"
#include "longhaul/data/stream.hpp"
#include "longhaul/plan/lengths.hpp"
#include "longhaul/plan/timeline.hpp"

#include "train/feed.hpp"

namespace longhaul::train {
namespace {

StepRows rows_of(const data::StreamBatch& batch) {
  StepRows step{.read = [&batch](int64_t index) { return batch.rows[index]; }};
  for (const Row& row : batch.rows) step.sizes.push_back(size_of(row));
  return step;
}

// Progress::epoch is the stream's pass, and next_row counts the rows trained in it.
class StreamFeed : public Feed {
 public:
  StreamFeed(const RunConfig& run, const data::ModelFacts& model, const cluster::Communicator& world)
      : packing_length_(packing_length_of(run, model.max_length)),
        longest_row_(longest_possible_row(run, model.max_length, packing_length_)),
        stream_(run, model, world) {}

  std::optional<int64_t> rows() const override { return std::nullopt; }
  void measure(Workload& work) const override { work.rows = full_rows(longest_row_); }

  void settle(RunConfig& run) const override {
    if (run.packing) run.packing_length = packing_length_;
  }

  void describe(checkpoint::Manifest& manifest) const override {
    manifest.data_fingerprint = stream_.fingerprint();
    const data::StreamBatch& latest = pending_ ? *pending_ : trained_;
    if (latest.position.empty()) return;  // until this launch has read rows, the checkpoint knows best
    manifest.source.stop_tokens = latest.stop_tokens;
    manifest.source.chat_template = latest.chat_template;
  }

  std::string summary() const override { return summary_; }

  // Waits for the first rows, so that data of no use is refused before the weights are loaded.
  void start(const checkpoint::Progress& progress, int64_t global_batch) override {
    pass_ = progress.epoch;
    stream_.start({pass_, progress.stream_position}, global_batch, cluster::usable_cores());
    next(log::line);
    trained_.share = data::share_at(progress.stream_position);  // an evaluation may come before the first step
  }

  StepRows next(const Say& say) override {
    if (!pending_) {
      pending_ = following_ ? std::exchange(following_, std::nullopt).value() : stream_.next(say);
      if (pending_->has_news) say(pending_->tally);
    }
    return rows_of(*pending_);
  }

  std::shared_ptr<const StepRows> upcoming() override {
    if (!following_) following_ = stream_.next_if_ready();
    return following_ ? std::make_shared<const StepRows>(rows_of(*following_)) : nullptr;
  }

  void commit(checkpoint::Progress& progress) override {
    trained_ = std::exchange(pending_, std::nullopt).value();
    pass_ += trained_.ends_pass ? 1 : 0;
    progress.epoch = pass_;
    progress.next_row = trained_.ends_pass ? 0 : progress.next_row + std::ssize(trained_.rows);
    progress.stream_position = trained_.position;
    trained_.rows.clear();
    if (!trained_.tally.empty()) summary_ = trained_.tally;
  }

  double epoch() const override { return static_cast<double>(pass_) + trained_.share; }

  void report(const Say& say) const override {
    if (!trained_.has_news && !trained_.tally.empty()) say(trained_.tally);
  }

 private:
  int64_t packing_length_, longest_row_;
  data::Stream stream_;
  int64_t pass_ = 0;
  std::optional<data::StreamBatch> pending_, following_;
  data::StreamBatch trained_;
  std::string summary_ = "data: read as a stream, so its records are not counted beforehand";
};

}  // namespace

std::unique_ptr<Feed> open_stream_feed(const RunConfig& run, const data::ModelFacts& model,
                                       const cluster::Communicator& world) {
  cluster::agree(world, "reading the config", [&] { check_stream_length(run); });
  return std::make_unique<StreamFeed>(run, model, world);
}

}  // namespace longhaul::train
