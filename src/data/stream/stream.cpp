#include "longhaul/data/stream.hpp"

#include <algorithm>
#include <utility>

#include "longhaul/base/log.hpp"
#include "longhaul/base/stopwatch.hpp"
#include "longhaul/cluster/agree.hpp"

#include "data/stream/position.hpp"
#include "data/stream/read_ahead.hpp"
#include "data/stream/wire.hpp"

namespace longhaul::data {
namespace {

constexpr double kQuietWaitSeconds = 30, kStopCheckSeconds = 0.02;

void wait_for_batch(const stream::ReadAhead& reader, double quiet_seconds, const Stream::Say& say) {
  const Stopwatch watch;
  const int64_t records_before = reader.records_read();
  while (!reader.wait(kStopCheckSeconds)) {
    cluster::throw_if_stopping();
    if (watch.seconds() < quiet_seconds) continue;
    quiet_seconds *= 2;
    say(str("warning: the ranks have waited ", format_duration(watch.seconds()),
            " for the stream's reader on rank 0, which has read ",
            counted(reader.records_read() - records_before, "record"), " in that time; they wait on"));
  }
}

}  // namespace

double share_at(const std::string& position) { return stream::parse_position(position).share; }

struct Stream::State {
  cluster::Communicator ranks;
  double quiet_seconds;
  std::string fingerprint;
  std::shared_ptr<const stream::Corpus> corpus;  // these two on rank 0 only
  std::unique_ptr<stream::ReadAhead> reader;

  // Nothing if rank 0 has no batch ready.
  std::optional<StreamBatch> share_batch() const {
    std::optional<StreamBatch> batch = reader ? reader->take() : std::nullopt;
    if (ranks.size() == 1) return batch;
    std::string bytes = batch ? stream::to_bytes(*batch) : "";
    ranks.broadcast("sharing the stream's rows", bytes);
    if (!batch && !bytes.empty()) batch = stream::from_bytes(bytes);
    return batch;
  }
};

Stream::Stream(const RunConfig& config, const ModelFacts& model, const cluster::Communicator& ranks)
    : state_(std::make_unique<State>(State{ranks, std::min(kQuietWaitSeconds, config.collective_timeout_s / 2)})) {
  cluster::agree_patiently(ranks, "opening the stream", [&] {
    if (!ranks.is_root()) return;
    state_->corpus = std::make_shared<stream::Corpus>(config, model);
    state_->fingerprint = state_->corpus->fingerprint;
  });
  ranks.broadcast("opening the stream", state_->fingerprint);
}

Stream::~Stream() = default;

const std::string& Stream::fingerprint() const { return state_->fingerprint; }

void Stream::start(const StreamStart& from, int64_t batch_rows, int threads) {
  if (!state_->corpus) return;
  int64_t files = 0;
  double bytes = 0;
  for (const stream::Corpus::Source& source : state_->corpus->sources) {
    files += std::ssize(source.files);
    for (const stream::Corpus::File& file : source.files) bytes += static_cast<double>(file.size);
  }
  log::info("data: streaming ", counted(files, "file"), " of ", format_bytes(bytes), " on ",
            counted(threads, "thread"));
  state_->reader = std::make_unique<stream::ReadAhead>(state_->corpus, from, batch_rows, threads);
}

std::optional<StreamBatch> Stream::next_if_ready() { return state_->share_batch(); }

StreamBatch Stream::next(const Say& say) {
  while (true) {
    if (std::optional<StreamBatch> batch = state_->share_batch()) return std::move(*batch);
    cluster::agree_patiently(state_->ranks, "reading the stream", [&] {
      if (state_->reader) wait_for_batch(*state_->reader, state_->quiet_seconds, say);
    });
  }
}

}  // namespace longhaul::data
