#include "longhaul/data/dataset.hpp"

#include <optional>
#include <span>
#include <utility>

#include "longhaul/base/log.hpp"
#include "longhaul/cluster/agree.hpp"
#include "longhaul/cluster/shared_buffer.hpp"
#include "longhaul/data/cache.hpp"
#include "longhaul/data/samples.hpp"

#include "base/paths.hpp"

namespace longhaul::data {
namespace {

constexpr std::string_view kOperation = "sharing the dataset";

// What every rank learns from rank 0's file.
struct Header {
  RowCounts counts;
  PackedSize size;
  std::string path, fingerprint, chat_template;
  std::vector<int32_t> stop_tokens;
  std::string summary;  // stays on rank 0
  Sections sections;
};

Header broadcast_header(const cluster::Communicator& world, const std::optional<RowFile>& file) {
  Header header;
  if (world.is_root()) {
    header = {.counts = file->counts(),
              .size = file->size(),
              .path = file->path(),
              .fingerprint = file->fingerprint(),
              .chat_template = file->notes().chat_template,
              .stop_tokens = file->notes().stop_tokens,
              .summary = file->notes().summary};
  }
  int64_t stop_count = std::ssize(header.stop_tokens);
  world.broadcast(kOperation, std::as_writable_bytes(std::span(&header.counts, 1)));
  world.broadcast(kOperation, std::as_writable_bytes(std::span(&header.size, 1)));
  world.broadcast(kOperation, std::as_writable_bytes(std::span(&stop_count, 1)));
  header.stop_tokens.resize(stop_count);
  world.broadcast(kOperation, std::as_writable_bytes(std::span(header.stop_tokens)));
  for (std::string* text : {&header.path, &header.fingerprint, &header.chat_template})
    world.broadcast(kOperation, *text);
  return header;
}

// `sections` has rank 0's names.
Sections broadcast_sections(const cluster::Communicator& world, const std::optional<RowFile>& file, Sections sections) {
  if (world.is_root()) {
    sections.ends = file->notes().section_ends;
    sections.joint_fingerprint = file->notes().joint_fingerprint;
  }
  int64_t count = std::ssize(sections.ends);
  world.broadcast(kOperation, std::as_writable_bytes(std::span(&count, 1)));
  if (count == 0) return {};
  sections.ends.resize(count);
  sections.names.resize(count);
  world.broadcast(kOperation, std::as_writable_bytes(std::span(sections.ends)));
  for (std::string& name : sections.names) world.broadcast(kOperation, name);
  world.broadcast(kOperation, sections.joint_fingerprint);
  return sections;
}

// Where the arrays lie in the shared buffer, in bytes. The two indexes are at the start.
struct Offsets {
  explicit Offsets(const RowCounts& counts)
      : details((counts.rows + 1) * int64_t{sizeof(RowEntry)}),
        tokens(details + counts.details * int64_t{sizeof(RowDetails)}),
        labels(tokens + 4 * counts.tokens),
        document_lengths(labels + 4 * counts.tokens),
        weights(document_lengths + 4 * counts.documents),
        pairs(weights + 4 * counts.weights),
        pictures(pairs + counts.pairs * int64_t{sizeof(Pair)}),
        end(pictures + counts.picture_bytes) {}

  int64_t details, tokens, labels, document_lengths, weights, pairs, pictures, end;
};

// The index is in shared memory. So are the rows, unless there is a file to read them from.
class PackedDataset : public Dataset {
 public:
  // `file` is open on rank 0, and on all ranks if the rows stay in it.
  PackedDataset(const cluster::Cluster& cluster, Header header, std::optional<RowFile> file, bool in_memory)
      : header_(std::move(header)),
        offsets_(header_.counts),
        file_(std::move(file)),
        shared_(cluster.world(), cluster.node(), kOperation, in_memory ? offsets_.end : offsets_.tokens,
                [&](std::span<std::byte> bytes) { fill(bytes.data(), in_memory); }),
        index_(reinterpret_cast<const RowEntry*>(shared_.bytes().data())) {
    if (in_memory) file_.reset();
  }

  int64_t rows() const override { return header_.counts.rows; }
  PackedSize size() const override { return header_.size; }

  RowSize size_of(int64_t row) const override {
    const RowEntry& entry = entry_of(row);
    return size_in_index(entry, index_[row + 1], header_.counts.details > 0 ? details_of(row) : nullptr);
  }

  Row read(int64_t row) const override {
    const RowEntry &entry = entry_of(row), &next = index_[row + 1];
    if (file_) return file_->read(index_, row);
    Row out{.tokens = copy<int32_t>(offsets_.tokens, entry.first_token, next.first_token),
            .labels = copy<int32_t>(offsets_.labels, entry.first_token, next.first_token),
            .document_lengths = copy<int32_t>(offsets_.document_lengths, entry.first_document, next.first_document)};
    if (header_.counts.weights > 0) out.weights = copy<float>(offsets_.weights, entry.first_token, next.first_token);
    drop_unit_weights(out);
    if (header_.counts.pairs > 0)
      out.pairs = copy<Pair>(offsets_.pairs, entry.first_document / 2, next.first_document / 2);
    if (header_.counts.picture_bytes > 0) {
      const char* bytes = at<char>(offsets_.pictures);
      out.pictures = pictures_from_bytes(
          {bytes + details_of(row)->first_picture_byte, bytes + details_of(row + 1)->first_picture_byte});
    }
    return out;
  }

  std::string fingerprint() const override { return header_.fingerprint; }
  const Sections& sections() const override { return header_.sections; }
  std::vector<int32_t> stop_tokens() const override { return header_.stop_tokens; }
  std::string chat_template() const override { return header_.chat_template; }
  std::string summary() const override { return header_.summary; }

 private:
  void fill(std::byte* start, bool with_rows) const {
    file_->read_index(reinterpret_cast<RowEntry*>(start));
    file_->read_details(reinterpret_cast<RowDetails*>(start + offsets_.details));
    if (!with_rows) return;
    const auto integers = [&](int64_t offset) { return reinterpret_cast<int32_t*>(start + offset); };
    file_->read_arrays(integers(offsets_.tokens), integers(offsets_.labels), integers(offsets_.document_lengths),
                       reinterpret_cast<float*>(start + offsets_.weights));
    file_->read_pairs_and_pictures(reinterpret_cast<Pair*>(start + offsets_.pairs),
                                   reinterpret_cast<char*>(start + offsets_.pictures));
  }

  const RowEntry& entry_of(int64_t row) const {
    if (row < 0 || row >= rows()) fail("row ", row, " is not among the dataset's ", rows());
    return index_[row];
  }

  const RowDetails* details_of(int64_t row) const { return at<RowDetails>(offsets_.details) + row; }

  template <class T>
  const T* at(int64_t offset) const {
    return reinterpret_cast<const T*>(shared_.bytes().data() + offset);
  }

  template <class T>
  std::vector<T> copy(int64_t offset, int64_t begin, int64_t end) const {
    return {at<T>(offset) + begin, at<T>(offset) + end};
  }

  Header header_;
  Offsets offsets_;
  std::optional<RowFile> file_;
  cluster::SharedBuffer shared_;
  const RowEntry* index_;
};

RowFile open_on_this_rank(const Header& header, const std::string& host) {
  if (!std::filesystem::exists(examine_path(header.path))) {
    refuse("cache_dir: the dataset is too large to broadcast, and ", host, " does not see ", header.path,
           "; set cache_dir to a directory that all nodes share");
  }
  return RowFile(header.path);
}

std::unique_ptr<Dataset> load_split(const RunConfig& config, const ModelFacts& model, const cluster::Cluster& cluster,
                                    Split split, int64_t max_broadcast_bytes) {
  const cluster::Communicator& world = cluster.world();
  std::optional<RowFile> file;
  Sections sections;
  cluster::agree_patiently(world, "preparing the dataset", [&] {
    if (!world.is_root()) return;
    file = prepare_rows(config, model, cluster::usable_cores(), split);
    if (file->notes().section_ends.empty()) return;
    for (const DataSource& source : sources_of(config, split)) sections.names.push_back(source.name);
  });
  Header header = broadcast_header(world, file);
  header.sections = broadcast_sections(world, file, std::move(sections));

  const int64_t size = Offsets(header.counts).end;
  const bool in_memory = size <= max_broadcast_bytes && cluster::SharedBuffer::fits(world, cluster.node(), size);
  if (!in_memory) {
    log::info("data: ", format_bytes(static_cast<double>(size)),
              " is too much to broadcast; ranks read rows from the cache");
    cluster::agree(world, "opening the data cache", [&] {
      if (!file) file = open_on_this_rank(header, cluster.host(world.rank()));
    });
  }
  return std::make_unique<PackedDataset>(cluster, std::move(header), std::move(file), in_memory);
}

}  // namespace

std::unique_ptr<Dataset> load_dataset(const RunConfig& config, const ModelFacts& model, const cluster::Cluster& cluster,
                                      int64_t max_broadcast_bytes) {
  return load_split(config, model, cluster, Split::training, max_broadcast_bytes);
}

std::unique_ptr<Dataset> load_validation(const RunConfig& config, const ModelFacts& model,
                                         const cluster::Cluster& cluster) {
  return has_validation(config) ? load_split(config, model, cluster, Split::validation, kMaxBroadcastBytes) : nullptr;
}

}  // namespace longhaul::data
