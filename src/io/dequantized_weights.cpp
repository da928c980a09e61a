#include "longhaul/io/dequantized_weights.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "longhaul/base/arithmetic.hpp"
#include "longhaul/base/error.hpp"
#include "longhaul/io/files.hpp"

#include "base/json.hpp"
#include "io/float_types.hpp"

namespace longhaul::io {
namespace {

using Format = EncodedTensor::Format;

constexpr std::string_view kMxfp4Values = "_blocks";
constexpr int64_t kMxfp4Block = 32, kUsualFp8Block = 128;
constexpr int64_t kPieceValues = 1 << 20;

// What config.json says. describe_model has checked it.
struct Scheme {
  Format format = Format::plain;
  int64_t block_rows = kUsualFp8Block, block_columns = kUsualFp8Block;
};

Scheme scheme_of(const std::string& config_text) {
  const Json config = json_from(config_text);
  Json stated = config.value("quantization_config", Json());
  if (stated.is_null() && config.value("text_config", Json()).is_object()) {
    stated = config["text_config"].value("quantization_config", Json());
  }
  if (stated.is_null()) return {};
  if (stated.at("quant_method") == "mxfp4") return {.format = Format::mxfp4};
  const Json block = stated.value("weight_block_size", Json());
  if (block.is_null()) return {.format = Format::fp8};
  return {.format = Format::fp8, .block_rows = block.at(0), .block_columns = block.at(1)};
}

// As a double, which no header's shape overflows.
double count_of(const std::vector<int64_t>& shape) {
  double count = 1;
  for (const int64_t extent : shape) count *= static_cast<double>(extent);
  return count;
}

bool holds_bytes(const StoredTensor& tensor) {
  return (tensor.code == "U8" || tensor.code == "F8_E8M0") &&
         count_of(tensor.info.shape) == static_cast<double>(tensor.end - tensor.begin);
}

[[noreturn]] void refuse_scales(const StoredTensor& values, const StoredTensor& scales) {
  refuse("model: in ", scales.file.string(), ", ", scales.info.name, " is ", scales.code, " of shape [",
         join(scales.info.shape), "], which does not fit ", values.info.name, ", ", values.code, " of shape [",
         join(values.info.shape), "], and the quantization_config of config.json");
}

// The last block of a side may be short. Scales that are not those of the stated blocks must divide it evenly. 0 if
// not.
int64_t block_side(int64_t side, int64_t scales, int64_t stated) {
  if (divide_up(side, stated) == scales) return stated;
  return scales > 0 && side % scales == 0 ? side / scales : 0;
}

// A matrix or a stack of them, with a grid of scales for each, or one scale for each.
EncodedTensor fp8_tensor(const ModelWeights& files, const StoredTensor& values, const Scheme& scheme) {
  const auto& [name, shape] = values.info;
  const StoredTensor& scales = files.stored(name + "_scale_inv");
  const bool are_numbers =
      find_float_type(values.code) != nullptr && (find_float_type(scales.code) != nullptr || holds_bytes(scales));
  if (!are_numbers || shape.size() < 2 || shape.size() > 3) refuse_scales(values, scales);
  std::vector<int64_t> grid = scales.info.shape;
  if (grid.size() < shape.size() && count_of(grid) == count_of({shape.begin(), shape.end() - 2})) {
    grid.resize(shape.size(), 1);
  }
  if (grid.size() != shape.size() || (shape.size() == 3 && grid[0] != shape[0])) refuse_scales(values, scales);
  EncodedTensor tensor{.info = values.info,
                       .format = Format::fp8,
                       .parts = {&values, &scales},
                       .block_rows = block_side(shape.end()[-2], grid.end()[-2], scheme.block_rows),
                       .block_columns = block_side(shape.back(), grid.back(), scheme.block_columns)};
  if (tensor.block_rows == 0 || tensor.block_columns == 0) refuse_scales(values, scales);
  const std::string start = name.ends_with(".weight") ? name.substr(0, name.rfind('.') + 1) : name + '_';
  if (files.has(start + "activation_scale")) tensor.parts.push_back(&files.stored(start + "activation_scale"));
  return tensor;
}

EncodedTensor mxfp4_tensor(const ModelWeights& files, const StoredTensor& values) {
  const std::string name = values.info.name.substr(0, values.info.name.size() - kMxfp4Values.size());
  const StoredTensor& scales = files.stored(name + "_scales");
  std::vector<int64_t> shape = scales.info.shape;
  shape.push_back(kMxfp4Block / 2);
  if (shape.size() != 4 || shape != values.info.shape || !holds_bytes(values) || !holds_bytes(scales)) {
    refuse_scales(values, scales);
  }
  return {.info = {name, {shape[0], shape[1], shape[2] * kMxfp4Block}},
          .format = Format::mxfp4,
          .parts = {&values, &scales},
          .block_rows = 1,
          .block_columns = kMxfp4Block};
}

EncodedTensor encoded(const ModelWeights& files, const StoredTensor& stored, const Scheme& scheme) {
  const std::string& name = stored.info.name;
  if (scheme.format == Format::fp8 && files.has(name + "_scale_inv")) return fp8_tensor(files, stored, scheme);
  if (scheme.format == Format::mxfp4 && name.ends_with(kMxfp4Values)) return mxfp4_tensor(files, stored);
  for (const char* scale : {"_scale", "_scale_inv"}) {
    if (!files.has(name + scale)) continue;
    refuse("model: ", stored.file.string(), " is quantized (", name, scale,
           "), but not as a quantization_config of fp8 in config.json says; use the model's unquantized release");
  }
  if (scheme.format == Format::fp8 && stored.code.starts_with("F8_") && !name.ends_with("_scale_inv")) {
    refuse("model: ", stored.file.string(), " has ", name, " in 8 bits, but the weights lack ", name, "_scale_inv");
  }
  return {.info = stored.info, .parts = {&stored}};
}

std::vector<uint8_t> read_bytes(const StoredTensor& tensor, int64_t columns, const Box& box) {
  std::vector<uint8_t> bytes(box.size());
  read_box(File(tensor.file, File::Mode::read), {.offset = tensor.begin, .columns = columns, .value_bytes = 1}, box,
           bytes.data(), box.columns);
  return bytes;
}

// A byte stands for a power of two.
std::vector<float> read_scales(const ModelWeights& files, const StoredTensor& tensor, int64_t columns, const Box& box) {
  std::vector<float> scales(box.size());
  if (holds_bytes(tensor)) {
    std::ranges::transform(read_bytes(tensor, columns, box), scales.begin(),
                           [](uint8_t exponent) { return std::ldexp(1.0F, exponent - kExponentBias); });
  } else {
    files.read(tensor.info.name, columns, box, scales.data());
  }
  return scales;
}

// Writes meaning(code) for each value. A byte's low half comes first.
template <class Meaning>
void read_mxfp4(const EncodedTensor& tensor, const Box& box, const Meaning& meaning, float* out) {
  const int64_t first = box.column / 2, width = divide_up(box.column + box.columns, 2) - first;
  const std::vector<uint8_t> bytes =
      read_bytes(tensor.values(), tensor.info.shape.back() / 2, {box.row, box.rows, first, width});
  for (int64_t row = 0; row < box.rows; ++row) {
    for (int64_t column = box.column; column < box.column + box.columns; ++column) {
      const uint8_t pair = bytes[row * width + column / 2 - first];
      *out++ = meaning(column % 2 == 0 ? pair & 0xFU : pair >> 4U);
    }
  }
}

void apply_scales(const ModelWeights& files, const EncodedTensor& tensor, const Box& box, float* values) {
  const int64_t rows = tensor.info.shape.end()[-2], across = divide_up(tensor.info.shape.back(), tensor.block_columns);
  const auto grid_row = [&](int64_t row) {
    return row / rows * divide_up(rows, tensor.block_rows) + row % rows / tensor.block_rows;
  };
  const int64_t first = grid_row(box.row), end = box.column + box.columns;
  const std::vector<float> scales =
      read_scales(files, tensor.scales(), across, {first, grid_row(box.row + box.rows - 1) + 1 - first, 0, across});
  for (int64_t row = box.row; row < box.row + box.rows; ++row) {
    const float* const own = scales.data() + (grid_row(row) - first) * across;
    for (int64_t column = box.column, block = column / tensor.block_columns; column < end; ++block) {
      const float scale = own[block];
      for (const int64_t stop = std::min(end, (block + 1) * tensor.block_columns); column < stop; ++column) {
        *values++ *= scale;
      }
    }
  }
}

}  // namespace

DequantizedWeights::DequantizedWeights(const std::filesystem::path& model_directory, const std::string& config)
    : files_(model_directory), where_(model_directory) {
  const Scheme scheme = scheme_of(config);
  std::set<const StoredTensor*> scales;
  for (const TensorInfo& stored : files_.tensors()) {
    const EncodedTensor& tensor = tensors_.emplace_back(encoded(files_, files_.stored(stored.name), scheme));
    scales.insert(tensor.parts.begin() + 1, tensor.parts.end());
  }
  std::erase_if(tensors_, [&](const EncodedTensor& tensor) { return scales.contains(&tensor.values()); });
  for (size_t index = 0; index < tensors_.size(); ++index) {
    if (places_.emplace(tensors_[index].info.name, index).second) continue;
    refuse("model: the weights in ", where_, " have ", tensors_[index].info.name, " both quantized and not");
  }
}

const EncodedTensor& DequantizedWeights::tensor(const std::string& name) const {
  const auto found = places_.find(name);
  if (found == places_.end()) refuse("model: the weights in ", where_, " lack ", name);
  return tensors_[found->second];
}

std::string DequantizedWeights::dtype() const {
  std::vector<const StoredTensor*> plain;
  for (const EncodedTensor& tensor : tensors_) {
    if (!tensor.is_quantized()) plain.push_back(&tensor.values());
  }
  return commonest_dtype(plain, where_);
}

void DequantizedWeights::read(const std::string& name, int64_t columns, const Box& box, float* out) const {
  const EncodedTensor& own = tensor(name);
  if (!own.is_quantized()) return files_.read(name, columns, box, out);
  if (box.size() == 0) return;
  if (columns != own.info.shape.back() || intersect(box, {0, own.info.whole().size() / columns, 0, columns}) != box) {
    refuse("model: ", name, " in ", where_, " has the unexpected shape [", join(own.info.shape), "]");
  }
  const int64_t piece_rows = std::max<int64_t>(1, kPieceValues / box.columns);
  for (int64_t done = 0; done < box.rows; done += piece_rows) {
    const Box piece{box.row + done, std::min(piece_rows, box.rows - done), box.column, box.columns};
    float* const values = out + done * box.columns;
    if (own.format == Format::mxfp4) {
      read_mxfp4(own, piece, [](unsigned code) { return kMxfp4Levels[code]; }, values);
    } else {
      files_.read(name, columns, piece, values);
    }
    apply_scales(files_, own, piece, values);
  }
}

void DequantizedWeights::read_codes(const std::string& name, const Box& box, float* out) const {
  const EncodedTensor& own = tensor(name);
  if (own.format == Format::mxfp4)
    return read_mxfp4(own, box, [](unsigned code) { return static_cast<float>(code); }, out);
  std::ranges::copy(read_bytes(own.values(), own.info.shape.back(), box), out);
}

void DequantizedWeights::read_each_scale(const std::string& name, const Box& box, float* out) const {
  std::fill_n(out, box.size(), 1.0F);
  apply_scales(files_, tensor(name), box, out);
}

}  // namespace longhaul::io
