#include "longhaul/io/safetensors_writer.hpp"

#include <algorithm>
#include <functional>
#include <map>

#include "longhaul/base/arithmetic.hpp"
#include "longhaul/base/error.hpp"
#include "longhaul/base/hash.hpp"
#include "longhaul/base/random.hpp"

#include "base/json.hpp"
#include "io/float_types.hpp"

namespace longhaul::io {
namespace {

const FloatType& written_type(const std::string& dtype) {
  const FloatType* type = find_float_type(dtype);
  if (type == nullptr) refuse("cannot write weights as '", dtype, "': use float32, bfloat16, float16 or float64");
  return type->narrow != nullptr ? *type : *find_float_type("bfloat16");
}

int64_t value_bytes(const StoredTensor& tensor) {
  int64_t bytes = tensor.end - tensor.begin;
  for (const int64_t extent : tensor.info.shape) bytes /= std::max<int64_t>(1, extent);
  return bytes;
}

void copy_bytes(const StoredTensor& tensor, const File& to, int64_t offset) {
  constexpr int64_t kPieceBytes = 1 << 23;
  const File from(tensor.file, File::Mode::read);
  std::vector<std::byte> piece;
  for (int64_t at = tensor.begin; at < tensor.end; at += kPieceBytes) {
    piece.resize(std::min(kPieceBytes, tensor.end - at));
    from.read(at, piece.data(), std::ssize(piece));
    to.write(offset + at - tensor.begin, piece.data(), std::ssize(piece));
  }
}

}  // namespace

std::string writable_dtype(const std::string& dtype) { return std::string(written_type(dtype).name); }

int64_t dtype_bytes(const std::string& dtype) { return written_type(dtype).bytes; }

void round_to_nearest(const std::string& dtype, std::span<float> values) {
  const FloatType& type = written_type(dtype);
  std::vector<std::byte> narrowed(values.size() * type.bytes);
  type.narrow(values.data(), std::ssize(values), narrowed.data());
  type.widen(narrowed.data(), std::ssize(values), values.data());
}

void round_at_random(const std::string& dtype, std::string_view seed, const TensorInfo& tensor, const Box& box,
                     float* values) {
  const FloatType& type = written_type(dtype);
  if (type.round_at_random == nullptr) return;
  const uint64_t key = random_bits(hash64(seed), hash64(tensor.name));
  for (int64_t row = 0; row < box.rows; ++row) {
    const int64_t first = (box.row + row) * tensor.whole().columns + box.column;
    type.round_at_random(key, first, box.columns, values + row * box.columns);
  }
}

SafetensorsWriter::SafetensorsWriter(const std::filesystem::path& file, const std::vector<WrittenTensor>& tensors,
                                     const std::vector<StoredTensor>& copied)
    : file_(file, File::Mode::replace) {
  std::vector<StoredTensor> all = copied;
  for (const auto& [info, dtype] : tensors) {
    const FloatType& type = written_type(dtype);
    all.push_back({.info = info, .code = std::string(type.code), .end = info.whole().size() * type.bytes});
  }
  std::ranges::stable_sort(all, std::greater(), value_bytes);  // so that every tensor is aligned for its own type
  std::vector<JsonMember> entries{{"__metadata__", Json{{"format", "pt"}}}};
  std::map<std::string, int64_t> offsets;
  int64_t data_bytes = 0;
  for (const StoredTensor& tensor : all) {
    const int64_t offset = offsets[tensor.info.name] = data_bytes;
    data_bytes += tensor.end - tensor.begin;
    entries.emplace_back(
        tensor.info.name,
        Json{{"dtype", tensor.code}, {"shape", tensor.info.shape}, {"data_offsets", {offset, data_bytes}}});
  }

  std::string header = json_object_of(entries).dump();
  const int64_t length = round_up(std::ssize(header), 8);  // so that readers can map the values aligned
  header.resize(length, ' ');
  file_.write(0, &length, sizeof length);
  file_.write(sizeof length, header.data(), length);
  const int64_t data_start = int64_t{sizeof length} + length;
  for (const StoredTensor& tensor : copied) copy_bytes(tensor, file_, data_start + offsets[tensor.info.name]);
  for (const auto& [info, dtype] : tensors) {
    const FloatType& type = written_type(dtype);
    const int64_t begin = data_start + offsets[info.name], bytes = info.whole().size() * type.bytes;
    if (bytes > 0) gaps_.push_back({.type = &type, .begin = begin, .end = begin + bytes});
  }
}

void SafetensorsWriter::append(std::span<const float> values) {
  while (!values.empty()) {
    if (gaps_.empty()) fail(file_.path().string(), " got more values than its header promises");
    Gap& gap = gaps_.front();
    const int64_t count = std::min<int64_t>(std::ssize(values), (gap.end - gap.begin) / gap.type->bytes);
    narrowed_.resize(count * gap.type->bytes);
    gap.type->narrow(values.data(), count, narrowed_.data());
    file_.write(gap.begin, narrowed_.data(), std::ssize(narrowed_));
    gap.begin += std::ssize(narrowed_);
    values = values.subspan(count);
    if (gap.begin == gap.end) gaps_.pop_front();
  }
}

void SafetensorsWriter::finish() {
  if (!gaps_.empty()) fail(file_.path().string(), " got fewer values than its header promises");
  file_.finish();
}

}  // namespace longhaul::io
