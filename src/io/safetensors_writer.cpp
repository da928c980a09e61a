#include "longhaul/io/safetensors_writer.hpp"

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
                                     const std::string& dtype)
    : type_(written_type(dtype)), file_(file, File::Mode::replace) {
  Json entries;
  entries["__metadata__"]["format"] = "pt";
  int64_t data_bytes = 0;
  for (const TensorInfo& tensor : tensors) {
    const int64_t begin = data_bytes;
    data_bytes += tensor.whole().size() * type_.bytes;
    entries[tensor.name] = {{"dtype", type_.code}, {"shape", tensor.shape}, {"data_offsets", {begin, data_bytes}}};
  }
  std::string header = entries.dump();
  const int64_t length = round_up(std::ssize(header), 8);  // so that readers can map the values aligned
  header.resize(length, ' ');
  file_.write(0, &length, sizeof length);
  file_.write(sizeof length, header.data(), length);
  position_ = int64_t{sizeof length} + length;
  end_ = position_ + data_bytes;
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
