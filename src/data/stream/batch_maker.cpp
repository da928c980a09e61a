#include "data/stream/batch_maker.hpp"

#include <algorithm>
#include <utility>

#include "longhaul/config/definition.hpp"

#include "data/stream/first_records.hpp"

namespace longhaul::data::stream {
namespace {

double share_of(const WindowPacker& packer) { return std::clamp(packer.share_given(), 1e-12, 1 - 1e-6); }

}  // namespace

BatchMaker::BatchMaker(const Corpus& corpus, Pulse& pulse, const StreamStart& from, int64_t batch_rows, int threads)
    : maker_(corpus.config, corpus.model),
      pass_{corpus, maker_, pulse, threads, from.pass},
      batch_rows_(batch_rows),
      position_(parse_position(from.position)) {
  if (from.pass == 0 && from.position.empty()) check_first_records();
  if (position_.recipe == corpus.recipe) return;
  // Offsets mean nothing in other data or another order, but the count of records does.
  position_.rows = {.window = {.given = position_.rows.window.given}};
  position_.recipe = corpus.recipe;
}

void BatchMaker::check_first_records() const {
  const RunConfig& config = pass_.corpus.config;
  if (config.strict || config.has_begun || config.max_dropped_share >= 1) return;
  check_loss(loss_of_first_records(pass_.corpus, pass_.pulse, pass_.threads), config);
}

// A position's share follows from its window's records and rows, so it shows whether these come out as they did.
void BatchMaker::check_window() {
  if (position_.rows.rows_given == 0 || position_.share == 0) return;
  if (share_of(packer_.value()) == position_.share && packer_.value().pictures() == position_.pictures) return;
  if (!may_change(pass_.corpus.config, "dataset")) {
    refuse("dataset: the stream's records now make other rows than when the run was saved, as they do where a ",
           "picture has changed or an upgrade corrects how they are read or encoded. To go on, set "
           "resume_allow_changes: [dataset]");
  }
  position_.rows.rows_given = 0;  // some records are trained again, and none is left out
  maker_.tally() = {};
  packer_.emplace(pass_, position_.rows);
}

void BatchMaker::open_pass() {
  maker_.tally() = {};
  is_resumed_pass_ = position_.rows.window.given > 0;
  packer_.emplace(pass_, position_.rows);
  check_window();
  if (packer_.value().has_row()) return;
  // The data has been changed to end before the position. From its start, a pass has a row or is refused.
  maker_.tally() = {};
  is_resumed_pass_ = false;
  packer_.emplace(pass_, RowPosition());
}

StreamBatch BatchMaker::next() {
  if (!packer_) open_pass();
  WindowPacker& packer = packer_.value();
  StreamBatch batch;
  while (std::ssize(batch.rows) < batch_rows_ && packer.has_row()) {
    batch.rows.push_back(packer.take_row());
    batch.share = share_of(packer);
    position_.rows = packer.position();
    position_.pictures = packer.pictures();
  }
  // A bad record here fails this batch too: it may be the pass's last, and a position must tell whether it was.
  batch.ends_pass = !packer.has_row();
  note_tally(batch);
  note_endings(batch);
  if (batch.ends_pass) {
    packer_.reset();
    ++pass_.number;
    position_.rows = {};
    batch.share = 0;
  }
  position_.share = batch.share;
  batch.position = to_text(position_);
  return batch;
}

// The stop tokens and the template are those of all the run's launches.
void BatchMaker::note_endings(StreamBatch& batch) {
  SampleReport report = maker_.report();
  position_.stop_tokens.insert(report.stop_tokens.begin(), report.stop_tokens.end());
  if (!report.chat_template.empty()) {
    chat_template_ = std::move(report.chat_template);
    position_.has_chats = true;
  } else if (position_.has_chats && chat_template_.empty()) {
    chat_template_ = RecordEncoder(pass_.corpus.config, pass_.corpus.model).chat_template();
  }
  batch.stop_tokens.assign(position_.stop_tokens.begin(), position_.stop_tokens.end());
  batch.chat_template = chat_template_;
}

// A pass may take weeks, so losses are told each time that ten times as many records have been read.
void BatchMaker::note_tally(StreamBatch& batch) {
  if (has_told_whole_pass_) return;
  Tally tally = maker_.tally();
  const bool is_due = tally.records >= records_for_news_ && !tally.reasons_in_short().empty();
  if (is_due) records_for_news_ = 10 * tally.records;
  has_told_whole_pass_ = batch.ends_pass && !is_resumed_pass_;
  if (has_told_whole_pass_) maker_.warn_of_unmatched_columns(tally);
  batch.has_news = is_due || batch.ends_pass;
  batch.tally = str("stream: epoch ", pass_.number + 1, is_resumed_pass_ ? " from where this launch resumed," : "",
                    batch.ends_pass ? " to its end" : " so far", '\n', tally.describe());
}

}  // namespace longhaul::data::stream
