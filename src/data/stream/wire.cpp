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
