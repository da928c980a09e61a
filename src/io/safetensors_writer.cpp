#include "longhaul/io/safetensors_writer.hpp"

#include <algorithm>
#include <functional>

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

SafetensorsWriter::SafetensorsWriter(const std::filesystem::path& file, const std::vector<TensorInfo>& tensors,
                                     const std::string& dtype, std::vector<StoredTensor> copied)
    : type_(written_type(dtype)), file_(file, File::Mode::replace) {
  Json entries;
  entries["__metadata__"]["format"] = "pt";
  int64_t data_bytes = 0;
  const auto place = [&](const TensorInfo& tensor, std::string_view code, int64_t bytes) {
    entries[tensor.name] = {
        {"dtype", code}, {"shape", tensor.shape}, {"data_offsets", {data_bytes, data_bytes + bytes}}};
    data_bytes += bytes;
  };
  const auto place_copy = [&](const StoredTensor& tensor) {
    place(tensor.info, tensor.code, tensor.end - tensor.begin);
  };

  // Wider types come first, so that every tensor is aligned for its own.
  std::ranges::stable_sort(copied, std::greater(), value_bytes);
  const auto narrower =
      std::ranges::find_if(copied, [&](const auto& tensor) { return value_bytes(tensor) < type_.bytes; });
  std::for_each(copied.begin(), narrower, place_copy);
  position_ = data_bytes;
  for (const TensorInfo& tensor : tensors) place(tensor, type_.code, tensor.whole().size() * type_.bytes);
  end_ = data_bytes;
  std::for_each(narrower, copied.end(), place_copy);

  std::string header = entries.dump();
  const int64_t length = round_up(std::ssize(header), 8);  // so that readers can map the values aligned
  header.resize(length, ' ');
  file_.write(0, &length, sizeof length);
  file_.write(sizeof length, header.data(), length);
  const int64_t data_start = int64_t{sizeof length} + length;
  position_ += data_start;
  end_ += data_start;
  for (const StoredTensor& tensor : copied) {
    copy_bytes(tensor, file_, data_start + entries[tensor.info.name]["data_offsets"][0].get<int64_t>());
  }
}

void SafetensorsWriter::append(std::span<const float> values) {
  narrowed_.resize(values.size() * type_.bytes);
  type_.narrow(values.data(), std::ssize(values), narrowed_.data());
  file_.write(position_, narrowed_.data(), std::ssize(narrowed_));
  position_ += std::ssize(narrowed_);
}

void SafetensorsWriter::finish() {
  if (position_ != end_) fail(file_.path().string(), " got ", position_, " bytes, but its header promises ", end_);
  file_.finish();
}

}  // namespace longhaul::io
