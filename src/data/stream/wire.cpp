#include "data/stream/wire.hpp"

#include <utility>

#include "longhaul/base/error.hpp"

namespace longhaul::data::stream {
namespace {

// Writing and reading share this walk, so they cannot disagree.
template <class Batch, class Wire>
void walk(Batch& batch, Wire& wire) {
  const auto array = [&](auto& values) {
    wire.length(values);
    wire.raw(values.data(), values.size() * sizeof(values[0]));
  };
  const auto number = [&](auto& value) { wire.raw(&value, sizeof(value)); };
  wire.length(batch.rows);
  for (auto& row : batch.rows) {
    array(row.tokens);
    array(row.labels);
    array(row.weights);
    array(row.document_lengths);
    array(row.pairs);
    wire.pictures(row.pictures);
  }
  number(batch.ends_pass);
  number(batch.share);
  array(batch.position);
  array(batch.stop_tokens);
  array(batch.chat_template);
  array(batch.tally);
  number(batch.has_news);
}

struct Writer {
  void raw(const void* data, size_t size) { bytes += std::string_view(static_cast<const char*>(data), size); }

  template <class Values>
  void length(const Values& values) {
    const size_t count = values.size();
    raw(&count, sizeof(count));
  }

  void pictures(const std::vector<Picture>& all) {
    const std::string list = pictures_to_bytes(all);
    length(list);
    bytes += list;
  }

  std::string bytes;
};

struct Reader {
  void raw(void* data, size_t size) {
    if (size > bytes.size()) fail("a batch of the stream arrived cut short");
    bytes.remove_prefix(bytes.copy(static_cast<char*>(data), size));
  }

  template <class Values>
  void length(Values& values) {
    size_t count = 0;
    raw(&count, sizeof(count));
    values.resize(count);
  }

  void pictures(std::vector<Picture>& all) {
    std::string list;
    length(list);
    raw(list.data(), list.size());
    all = pictures_from_bytes(list);
  }

  std::string_view bytes;
};

}  // namespace

std::string to_bytes(const StreamBatch& batch) {
  Writer writer;
  walk(batch, writer);
  return std::move(writer.bytes);
}

StreamBatch from_bytes(std::string_view bytes) {
  StreamBatch batch;
  Reader reader{bytes};
  walk(batch, reader);
  return batch;
}

}  // namespace longhaul::data::stream
