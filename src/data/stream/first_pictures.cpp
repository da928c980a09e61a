#include "data/stream/first_pictures.hpp"

#include <algorithm>

#include "longhaul/base/hash.hpp"
#include "longhaul/cluster/agree.hpp"
#include "longhaul/data/sample_maker.hpp"

namespace longhaul::data::stream {
namespace {

// Checkpoints keep the digest, so these must never change.
constexpr int64_t kRecordsInAll = 4096, kBytesInAll = int64_t{4} << 20U;
constexpr size_t kMostFiles = 64;

void add_stamps(const SampleMaker& maker, const std::filesystem::path& file, int64_t files,
                std::vector<uint64_t>& stamps) try {
  const std::unique_ptr<RecordReader> reader = maker.open(file);
  int64_t bytes_left = kBytesInAll / files;
  for (int64_t record = 0; record < kRecordsInAll / files; ++record) {
    cluster::throw_if_stopping();
    std::optional<RawRecord> raw = reader->next();
    if (!raw) return;
    bytes_left -= static_cast<int64_t>(raw->bytes());
    if (bytes_left < 0) return;
    raw->file = &file;
    const Attempt attempt = maker.encode(*raw);
    if (attempt.fatal) std::rethrow_exception(attempt.failure);
    if (attempt.failure) continue;
    for (const Picture& picture : attempt.encoded.samples.back().pictures) stamps.push_back(picture.stamp);
  }
} catch (const InputError&) {  // NOLINT(bugprone-empty-catch): the stream reports it when its rows are due
}

}  // namespace

std::string survey_pictures(const Corpus& corpus) {
  if (!corpus.model.pictures) return {};
  std::vector<const std::filesystem::path*> files;
  for (const Corpus::Source& source : corpus.sources) {
    for (const Corpus::File& file : source.files) files.push_back(&file.path);
  }
  RunConfig lenient = corpus.config;
  lenient.strict = false;
  const SampleMaker maker(lenient, corpus.model);
  const size_t count = std::min(files.size(), kMostFiles);
  std::vector<uint64_t> stamps;
  for (size_t at = 0; at < count; ++at) {
    add_stamps(maker, *files[at * files.size() / count], static_cast<int64_t>(count), stamps);
  }
  return stamps.empty() ? "" : Hasher().bytes(stamps.data(), stamps.size() * sizeof(uint64_t)).hex();
}

}  // namespace longhaul::data::stream
