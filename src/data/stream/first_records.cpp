#include "data/stream/first_records.hpp"

#include <utility>
#include <vector>

#include "data/in_parallel.hpp"
#include "data/stream/mixer.hpp"

namespace longhaul::data::stream {
namespace {

// Empty once the buffer would be full, or the pass has ended.
std::vector<RawRecord> read_chunk(const Pass& pass, Mixer& mixer) {
  std::vector<RawRecord> records;
  for (size_t bytes = 0; pass.wants_more(std::ssize(records), bytes);) {
    if (mixer.position().records == pass.corpus.config.shuffle_buffer_size) break;
    std::optional<RawRecord> record = mixer.next();
    if (!record) break;
    bytes += record->bytes() + sizeof(Attempt);
    records.push_back(std::move(*record));
  }
  return records;
}

}  // namespace

Loss loss_of_first_records(const Corpus& corpus, Pulse& pulse, int threads) {
  SampleMaker maker(corpus.config, corpus.model);
  const Pass pass{.corpus = corpus, .maker = maker, .pulse = pulse, .threads = threads, .number = 0};
  Mixer mixer(pass, {});
  try {
    for (std::vector<RawRecord> records; !(records = read_chunk(pass, mixer)).empty();) {
      std::vector<Attempt> attempts(records.size());
      in_parallel(records.size(), threads, [&](size_t at) {
        pulse.throw_if_cancelled();
        attempts[at] = maker.encode(records[at]);
        return true;
      });
      for (size_t at = 0; at < records.size(); ++at) {
        if (!attempts[at].fatal) maker.keep(std::move(attempts[at]), records[at].place());
      }
    }
  } catch (const InputError&) {  // NOLINT(bugprone-empty-catch): the stream reports it when its rows are due
  }
  const bool is_whole_pass = mixer.position().records < corpus.config.shuffle_buffer_size;
  if (is_whole_pass && maker.tally().targets == 0) return {};  // no share would make it of use
  return maker.tally().take_loss("at the start of " + join(corpus.config.dataset));
}

}  // namespace longhaul::data::stream
