#include "longhaul/data/row_file.hpp"

#include <algorithm>
#include <string_view>

#include "longhaul/base/error.hpp"
#include "longhaul/base/hash.hpp"
#include "longhaul/base/random.hpp"
#include "longhaul/cluster/agree.hpp"

#include "base/format_version.hpp"
#include "base/json.hpp"
#include "data/in_parallel.hpp"

namespace longhaul::data {
namespace {

constexpr int64_t kIndexColumns = sizeof(RowEntry) / sizeof(int64_t);
constexpr int64_t kDetailColumns = sizeof(RowDetails) / sizeof(int64_t), kPairColumns = sizeof(Pair) / sizeof(int32_t);
constexpr size_t kTokensPerWrite = size_t{1} << 20U;

template <class T>
std::string_view as_text(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

// Checkpoints keep the fingerprint, which is made of these: they must never change.
int64_t digest_of(const Row& row) {
  uint64_t digest = 0;
  for (const std::string_view array :
       {as_text(row.tokens), as_text(row.labels), as_text(row.weights), as_text(row.document_lengths)}) {
    digest = random_bits(digest, hash64(array));
  }
  if (!row.pairs.empty()) digest = random_bits(digest, hash64(as_text(row.pairs)));
  if (!row.pictures.empty()) digest = random_bits(digest, digest_of_pictures(row.pictures));
  return static_cast<int64_t>(digest);
}

std::string fingerprint_of(const std::vector<RowEntry>& index) { return Hasher().field(as_text(index)).hex(); }

// The last entry of `index` marks the end, before and after.
void add_to_index(const Row& row, std::vector<RowEntry>& index) {
  RowEntry& entry = index.back();
  const RowSize size = longhaul::size_of(row);
  entry.targets = size.targets;
  entry.squared_lengths = size.squared_lengths;
  entry.digest = digest_of(row);
  index.push_back({.first_token = entry.first_token + std::ssize(row.tokens),
                   .first_document = entry.first_document + std::ssize(row.document_lengths)});
}

std::string digest_of(const RowNotes& notes, const std::string& facts) {
  Hasher hasher;
  hasher.field(notes.summary).field(notes.chat_template).field(as_text(notes.stop_tokens));
  if (!notes.picture_list.empty()) hasher.field(notes.picture_list);
  return facts.empty() ? hasher.hex() : hasher.field(facts).hex();
}

std::string facts_of(const RowNotes& notes) {
  const Loss& loss = notes.worst_loss;
  Json facts{
      {"samples", notes.samples},
      {"packing_length", notes.packing_length},
      {"worst_loss",
       {{"dropped", loss.dropped}, {"records", loss.records}, {"where", loss.where}, {"reasons", loss.reasons}}}};
  if (!notes.section_ends.empty()) {
    facts["section_ends"] = notes.section_ends;
    facts["joint_fingerprint"] = notes.joint_fingerprint;
  }
  return facts.dump(-1, ' ', false, Json::error_handler_t::replace);
}

template <class T>
void append(std::vector<T>& to, const std::vector<T>& values) {
  to.insert(to.end(), values.begin(), values.end());
}

// Fills a stored vector from front to back, in large writes.
template <class T>
class Appender {
 public:
  Appender(io::Hdf5Writer& writer, const std::string& name, int64_t size)
      : stored_(writer.create(name, io::value_type<T>(), {size})) {}

  void add(const std::vector<T>& values) {
    append(pending_, values);
    if (pending_.size() < kTokensPerWrite && written_ + std::ssize(pending_) < stored_.size()) return;
    stored_.write_rows(written_, std::ssize(pending_), pending_.data());
    written_ += std::ssize(pending_);
    pending_.clear();
  }

 private:
  io::Hdf5Dataset stored_;
  std::vector<T> pending_;
  int64_t written_ = 0;
};

template <class T>
std::vector<T> read_range(const io::Hdf5Dataset& stored, int64_t begin, int64_t end) {
  std::vector<T> values(end - begin);
  stored.read_rows(begin, end - begin, values.data());
  return values;
}

// Text is stored as bytes: HDF5 keeps strings in a heap without checksums, and trusts what it reads from there.
void write_text(io::Hdf5Writer& writer, const std::string& name, const std::string& text) {
  writer.write(name, std::vector<uint8_t>(text.begin(), text.end()));
}

std::string read_text(const io::Hdf5Reader& reader, const std::string& name) {
  const std::vector<uint8_t> bytes = reader.dataset(name).read_all<uint8_t>();
  return {bytes.begin(), bytes.end()};
}

RowNotes read_notes(const std::filesystem::path& file, const io::Hdf5Reader& reader) {
  RowNotes notes{.summary = read_text(reader, "summary"),
                 .chat_template = read_text(reader, "chat_template"),
                 .stop_tokens = reader.dataset("stop_tokens").read_all<int32_t>()};
  if (reader.has_dataset("picture_list")) notes.picture_list = read_text(reader, "picture_list");
  const std::string text = reader.has_dataset("facts") ? read_text(reader, "facts") : "";
  if (digest_of(notes, text) != read_text(reader, "notes_digest")) {
    fail(file.string(), ": the notes do not match their digest");
  }
  if (text.empty()) return notes;
  const Json facts = Json::parse(text);
  const Json& loss = facts.at("worst_loss");
  notes.samples = facts.at("samples");
  notes.packing_length = facts.at("packing_length");
  notes.section_ends = facts.value("section_ends", notes.section_ends);
  notes.joint_fingerprint = facts.value("joint_fingerprint", "");
  notes.worst_loss = {.dropped = loss.at("dropped"),
                      .records = loss.at("records"),
                      .where = loss.at("where"),
                      .reasons = loss.at("reasons")};
  return notes;
}

// The first thing read from a file, since a newer format may lack the rest.
std::filesystem::path of_known_version(const std::filesystem::path& file, const io::Hdf5Reader& reader) {
  refuse_newer_format(file.string(), reader.integer("format_version"), kRowFileVersion,
                      "upgrade longhaul, or set another cache_dir");
  return file;
}

void add_document(Row& row, const Sample& document) {
  if (!document.weights.empty()) {
    row.weights.resize(row.tokens.size(), 1);
    append(row.weights, document.weights);
  }
  append(row.pictures, pictures_within(document.pictures, 0, document.size(), std::ssize(row.tokens)));
  append(row.tokens, document.tokens);
  append(row.labels, document.labels);
  row.document_lengths.push_back(static_cast<int32_t>(document.size()));
}

// What format 2 adds. The rows are assembled again, since the pictures' bytes must be counted before they are stored.
void write_extras(io::Hdf5Writer& writer, const std::vector<Sample>& samples, const Packing& packing) {
  std::vector<RowDetails> details(packing.rows() + 1);
  std::vector<Pair> pairs;
  for (int64_t at = 0; at < packing.rows(); ++at) {
    cluster::throw_if_stopping();
    const Row row = assemble_row(samples, packing.row(at));
    const RowSize size = longhaul::size_of(row);
    std::ranges::transform(RowDetails::kSizes, details[at].sizes.begin(), [&](auto field) { return size.*field; });
    details[at + 1].first_picture_byte = details[at].first_picture_byte + std::ssize(pictures_to_bytes(row.pictures));
    append(pairs, row.pairs);
  }
  writer.create("details", io::ValueType::int64, {std::ssize(details), kDetailColumns})
      .write_rows(0, std::ssize(details), reinterpret_cast<const int64_t*>(details.data()));
  writer.create("pairs", io::ValueType::int32, {std::ssize(pairs), kPairColumns})
      .write_rows(0, std::ssize(pairs), reinterpret_cast<const int32_t*>(pairs.data()));
  const io::Hdf5Dataset pictures = writer.create("pictures", io::ValueType::uint8, {details.back().first_picture_byte});
  for (int64_t at = 0; at < packing.rows(); ++at) {
    if (details[at + 1].first_picture_byte == details[at].first_picture_byte) continue;
    cluster::throw_if_stopping();
    const std::string bytes = pictures_to_bytes(assemble_row(samples, packing.row(at)).pictures);
    pictures.write_rows(details[at].first_picture_byte, std::ssize(bytes),
                        reinterpret_cast<const uint8_t*>(bytes.data()));
  }
}

}  // namespace

RowSize size_in_index(const RowEntry& entry, const RowEntry& next, const RowDetails* details) {
  RowSize size{.tokens = next.first_token - entry.first_token,
               .targets = entry.targets,
               .squared_lengths = entry.squared_lengths};
  if (details == nullptr) return size;
  for (size_t at = 0; at < details->sizes.size(); ++at) size.*RowDetails::kSizes[at] = details->sizes[at];
  return size;
}

void drop_unit_weights(Row& row) {
  if (std::ranges::all_of(row.weights, [](float weight) { return weight == 1; })) row.weights.clear();
}

Row assemble_row(const std::vector<Sample>& samples, std::span<const Piece> pieces) {
  Row row;
  for (const Piece& piece : pieces) {
    const Sample& sample = samples[piece.sample];
    if (sample.pair) {  // which no packing cuts
      for (const Sample& document : sample.sequences()) add_document(row, document);
      row.pairs.push_back(*sample.pair);
    } else {
      add_document(row, sample.slice(piece.begin, piece.begin + piece.length));
    }
  }
  if (!row.weights.empty()) row.weights.resize(row.tokens.size(), 1);
  drop_unit_weights(row);
  return row;
}

std::string fingerprint_of(const std::vector<Sample>& samples, const Packing& packing) {
  std::vector<RowEntry> index(1);
  for (int64_t at = 0; at < packing.rows(); ++at) add_to_index(assemble_row(samples, packing.row(at)), index);
  return fingerprint_of(index);
}

void write_row_file(const std::filesystem::path& file, const std::vector<Sample>& samples, const Packing& packing,
                    const RowNotes& notes) {
  int64_t token_count = 0, document_count = 0;
  for (const Piece& piece : packing.pieces) {
    token_count += piece.length;
    document_count += samples[piece.sample].pair ? 2 : 1;
  }
  const bool has_extras =
      std::ranges::any_of(samples, [](const Sample& sample) { return sample.pair || !sample.pictures.empty(); });
  const bool weighted = std::ranges::any_of(samples, [](const Sample& sample) { return !sample.weights.empty(); });

  io::Hdf5Writer writer(file);
  Appender<int32_t> tokens(writer, "tokens", token_count), labels(writer, "labels", token_count);
  Appender<int32_t> document_lengths(writer, "document_lengths", document_count);
  Appender<float> weights(writer, "weights", weighted ? token_count : 0);
  std::vector<RowEntry> index(1);
  for (int64_t at = 0; at < packing.rows(); ++at) {
    cluster::throw_if_stopping();
    Row row = assemble_row(samples, packing.row(at));
    add_to_index(row, index);
    tokens.add(row.tokens);
    labels.add(row.labels);
    document_lengths.add(row.document_lengths);
    if (weighted) {
      row.weights.resize(row.tokens.size(), 1);
      weights.add(row.weights);
    }
  }
  writer.create("index", io::ValueType::int64, {std::ssize(index), kIndexColumns})
      .write_rows(0, std::ssize(index), reinterpret_cast<const int64_t*>(index.data()));
  if (has_extras) write_extras(writer, samples, packing);
  if (!notes.picture_list.empty()) write_text(writer, "picture_list", notes.picture_list);
  writer.write("stop_tokens", notes.stop_tokens);
  write_text(writer, "summary", notes.summary);
  write_text(writer, "chat_template", notes.chat_template);
  writer.set_integer("format_version", has_extras ? kRowFileVersion : kPlainRowFileVersion);
  write_text(writer, "fingerprint", fingerprint_of(index));
  const std::string facts = facts_of(notes);
  write_text(writer, "facts", facts);
  write_text(writer, "notes_digest", digest_of(notes, facts));
  writer.finish();
}

RowFile::RowFile(const std::filesystem::path& file) : RowFile(file, io::Hdf5Reader(file)) {}

RowFile::RowFile(const std::filesystem::path& file, const io::Hdf5Reader& reader)
    : path_(of_known_version(file, reader)),
      fingerprint_(read_text(reader, "fingerprint")),
      notes_(read_notes(file, reader)),
      index_(reader.dataset("index")),
      tokens_(reader.dataset("tokens")),
      labels_(reader.dataset("labels")),
      document_lengths_(reader.dataset("document_lengths")),
      weights_(reader.dataset("weights")),
      counts_{index_.size() / kIndexColumns - 1, document_lengths_.size(), tokens_.size(), weights_.size()} {
  if (index_.shape() != std::vector{counts_.rows + 1, kIndexColumns}) fail(file.string(), ": the index is misshapen");
  if (reader.integer("format_version") == kPlainRowFileVersion) return;
  extras_ = Extras{
      .details = reader.dataset("details"), .pairs = reader.dataset("pairs"), .pictures = reader.dataset("pictures")};
  counts_.details = counts_.rows + 1;
  counts_.pairs = extras_->pairs.size() / kPairColumns;
  counts_.picture_bytes = extras_->pictures.size();
  if (extras_->details.shape() != std::vector{counts_.details, kDetailColumns}) {
    fail(file.string(), ": the details are misshapen");
  }
}

void RowFile::verify(int threads) const {
  std::vector<RowEntry> index(counts_.rows + 1);
  read_index(index.data());
  if (fingerprint_of(index) != fingerprint_) fail(path_.string(), ": the index does not match its digest");
  std::vector<RowDetails> details(counts_.details);
  read_details(details.data());
  in_parallel(counts_.rows, threads, [&](size_t at) {
    cluster::throw_if_stopping();
    const Row row = read(index.data(), static_cast<int64_t>(at));
    if (extras_ && longhaul::size_of(row) != size_in_index(index[at], index[at + 1], &details[at])) {
      fail(path_.string(), ": row ", at, " does not match its details");
    }
    return true;
  });
}

void RowFile::read_index(RowEntry* out) const {
  index_.read_rows(0, counts_.rows + 1, reinterpret_cast<int64_t*>(out));
}

void RowFile::read_arrays(int32_t* tokens, int32_t* labels, int32_t* document_lengths, float* weights) const {
  tokens_.read_rows(0, counts_.tokens, tokens);
  labels_.read_rows(0, counts_.tokens, labels);
  document_lengths_.read_rows(0, counts_.documents, document_lengths);
  weights_.read_rows(0, counts_.weights, weights);
}

void RowFile::read_details(RowDetails* out) const {
  if (extras_) extras_->details.read_rows(0, counts_.details, reinterpret_cast<int64_t*>(out));
}

void RowFile::read_pairs_and_pictures(Pair* pairs, char* picture_bytes) const {
  if (!extras_) return;
  extras_->pairs.read_rows(0, counts_.pairs, reinterpret_cast<int32_t*>(pairs));
  extras_->pictures.read_rows(0, counts_.picture_bytes, reinterpret_cast<uint8_t*>(picture_bytes));
}

Row RowFile::read(const RowEntry* index, int64_t at) const {
  const RowEntry &entry = index[at], &next = index[at + 1];
  Row row{.tokens = read_range<int32_t>(tokens_, entry.first_token, next.first_token),
          .labels = read_range<int32_t>(labels_, entry.first_token, next.first_token),
          .document_lengths = read_range<int32_t>(document_lengths_, entry.first_document, next.first_document)};
  if (counts_.weights > 0) row.weights = read_range<float>(weights_, entry.first_token, next.first_token);
  drop_unit_weights(row);
  if (counts_.pairs > 0) {
    row.pairs.resize(row.document_lengths.size() / 2);
    extras_->pairs.read_rows(entry.first_document / 2, std::ssize(row.pairs),
                             reinterpret_cast<int32_t*>(row.pairs.data()));
  }
  if (counts_.picture_bytes > 0) {
    std::array<RowDetails, 2> details;
    extras_->details.read_rows(at, 2, reinterpret_cast<int64_t*>(details.data()));
    const int64_t begin = details[0].first_picture_byte, end = details[1].first_picture_byte;
    if (begin < 0 || end < begin || end > counts_.picture_bytes) fail(path_.string(), ": the details are damaged");
    row.pictures = pictures_from_bytes(as_text(read_range<uint8_t>(extras_->pictures, begin, end)));
  }
  if (digest_of(row) != entry.digest) {
    fail(path_.string(), ": the row at token ", entry.first_token, " does not match its digest");
  }
  return row;
}

}  // namespace longhaul::data
