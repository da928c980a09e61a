#include "longhaul/io/model_weights.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <system_error>

#include "longhaul/base/error.hpp"
#include "longhaul/io/files.hpp"

#include "base/json.hpp"
#include "base/paths.hpp"
#include "io/float_types.hpp"

namespace longhaul::io {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t largest_header = 100'000'000;  // the format's own limit
constexpr int64_t piece_values = 1 << 20;
constexpr std::string_view get_it_again = "; download or copy it again";

// -1 if it overflows.
int64_t bytes_of(const std::vector<int64_t>& shape, int64_t value_bytes) {
  int64_t bytes = value_bytes;
  for (const int64_t extent : shape) {
    if (__builtin_mul_overflow(bytes, extent, &bytes)) return -1;
  }
  return bytes;
}

std::vector<int64_t> counts(const Json& list) {
  const auto is_count = [](const Json& item) { return item.is_number_unsigned() && item.get<uint64_t>() >> 62U == 0; };
  if (!list.is_array() || !std::all_of(list.begin(), list.end(), is_count)) fail("expected a list of counts");
  return list.get<std::vector<int64_t>>();
}

StoredTensor parse_entry(const fs::path& file, int64_t data_start, const std::string& name, const Json& entry) {
  try {
    const std::vector<int64_t> offsets = counts(entry.at("data_offsets"));
    if (offsets.size() != 2 || offsets[0] > offsets[1]) fail("data_offsets is not a range");
    StoredTensor tensor{
        {name, counts(entry.at("shape"))}, file, entry.at("dtype"), data_start + offsets[0], data_start + offsets[1]};
    const FloatType* type = find_float_type(tensor.code);
    if (type != nullptr && bytes_of(tensor.info.shape, type->bytes) != tensor.end - tensor.begin) {
      fail(tensor.end - tensor.begin, " bytes don't hold [", join(tensor.info.shape), "] values of ", tensor.code);
    }
    return tensor;
  } catch (const std::exception& error) {
    refuse(file.string(), " describes ", name, " wrongly: ", error.what(), get_it_again);
  }
}

// In the order of their values.
std::vector<StoredTensor> read_header(const fs::path& path) {
  const File file(path, File::Mode::read);
  const int64_t size = file.size();
  uint64_t length = 0;
  if (size < 8) refuse(path.string(), " is truncated: it has only ", size, " bytes", get_it_again);
  file.read(0, &length, sizeof length);
  if (length > largest_header) {
    const bool is_pointer = size < 1024 && read_file(path).starts_with("version https://git-lfs");
    if (is_pointer) refuse(path.string(), " is a Git LFS pointer, not the weights; run `git lfs pull` there");
    char first = 0;
    if (size > 8) file.read(8, &first, 1);
    if (first == '{') {
      refuse(path.string(), " states a header of ",
             with_commas(static_cast<int64_t>(std::min<uint64_t>(length, INT64_MAX))),
             " bytes, past the limit of 100 MB that safetensors sets; save the model in more shards or with less "
             "metadata, or if the file is damaged, download or copy it again");
    }
    refuse(path.string(), " is not a safetensors file", get_it_again);
  }
  const auto data_start = static_cast<int64_t>(8 + length);
  if (data_start > size) refuse(path.string(), " is truncated inside its header", get_it_again);
  std::string text(length, ' ');
  file.read(8, text.data(), std::ssize(text));
  const Json header = json_or_null_from(text);
  if (!header.is_object()) refuse(path.string(), " has a damaged header", get_it_again);

  std::vector<StoredTensor> tensors;
  for (const auto& [name, entry] : header.items()) {
    if (name != "__metadata__") tensors.push_back(parse_entry(path, data_start, name, entry));
  }
  std::ranges::sort(tensors, {}, [](const StoredTensor& tensor) { return std::pair(tensor.begin, tensor.end); });
  int64_t end = data_start;
  for (const StoredTensor& tensor : tensors) {
    if (tensor.begin != end) refuse(path.string(), " has a gap or an overlap before ", tensor.info.name, get_it_again);
    end = tensor.end;
  }
  if (size != end) {
    refuse(path.string(), size < end ? " is truncated" : " is too long", ": it has ", with_commas(size),
           " bytes, and its header describes ", with_commas(end), get_it_again);
  }
  return tensors;
}

std::vector<StoredTensor> read_shards(const fs::path& index_file) {
  const Json index = read_json_object(index_file);
  const auto weight_map = index.find("weight_map");
  if (weight_map == index.end() || !weight_map->is_object() || weight_map->empty()) {
    refuse(index_file.string(), " has no weight_map", get_it_again);
  }
  std::map<std::string, fs::path> shard_of;
  std::set<fs::path> shards;
  for (const auto& [name, shard] : weight_map->items()) {
    // Judged by its spelling, since the hub cache's files are links that lead out of their directory.
    const fs::path relative = shard.is_string() ? fs::path(shard.get<std::string>()).lexically_normal() : "";
    if (relative.empty() || relative.is_absolute() || *relative.begin() == "..") {
      refuse(index_file.string(), " must place ", name, " in a file of its own directory");
    }
    shards.insert(shard_of[name] = index_file.parent_path() / relative);
  }

  std::vector<StoredTensor> tensors;
  for (const fs::path& shard : shards) {
    for (StoredTensor& tensor : read_header(shard)) {
      const auto listed = shard_of.find(tensor.info.name);
      if (listed != shard_of.end() && listed->second == shard) shard_of.erase(listed);
      tensors.push_back(std::move(tensor));
    }
  }
  for (const auto& [name, shard] : shard_of) {
    refuse(shard.string(), " lacks ", name, ", which ", index_file.filename().string(), " places there", get_it_again);
  }
  return tensors;
}

[[noreturn]] void refuse_missing_weights(const fs::path& directory) {
  for (const auto& entry : fs::directory_iterator(directory)) {
    const std::string name = entry.path().filename();
    const bool pickled = (name.starts_with("pytorch_model") && name.ends_with(".bin")) || name.ends_with(".pt") ||
                         name.ends_with(".pth") || name.ends_with(".ckpt");
    if (!pickled) continue;
    refuse("model: ", directory.string(), " has only pickled weights (", name,
           "), and longhaul reads safetensors. Convert them with transformers, AutoModelForCausalLM.from_pretrained('",
           directory.string(), "').save_pretrained('NEW'), and copy the tokenizer files to NEW");
  }
  refuse("model: ", directory.string(), " has neither model.safetensors nor model.safetensors.index.json; fetch the ",
         "weights, or set model_init: random to train without them");
}

std::vector<StoredTensor> read_headers(const fs::path& directory) {
  const fs::path single = directory / "model.safetensors", index = directory / "model.safetensors.index.json";
  try {
    if (fs::is_regular_file(directory)) return read_header(directory);
    if (fs::exists(single)) return read_header(single);
    if (fs::exists(index)) return read_shards(index);
    refuse_missing_weights(directory);
  } catch (const std::system_error& error) {
    refuse_file(error.code().value(), "model: ", error.what());
  }
}

[[noreturn]] void refuse_to_read(const StoredTensor& tensor) {
  refuse("model: ", tensor.info.name, " in ", tensor.file.string(), " is ", tensor.code, " of shape [",
         join(tensor.info.shape), "], not an array of floats; use the model's unquantized release");
}

}  // namespace

std::string commonest_dtype(const std::vector<const StoredTensor*>& tensors, const std::string& where) {
  std::map<std::string_view, int64_t> values;
  for (const StoredTensor* tensor : tensors) {
    if (const FloatType* type = find_float_type(tensor->code)) values[type->name] += bytes_of(tensor->info.shape, 1);
  }
  if (values.empty()) refuse("model: ", where, " has no floating-point weights");
  return std::string(std::ranges::max_element(values, {}, [](const auto& item) { return item.second; })->first);
}

struct ModelWeights::Files {
  fs::path directory;
  std::vector<TensorInfo> tensors;
  std::map<std::string, StoredTensor> stored;
};

ModelWeights::ModelWeights(const fs::path& model_directory) {
  auto files = std::make_unique<Files>(Files{model_directory});
  for (const StoredTensor& tensor : read_headers(model_directory)) {
    const auto [earlier, is_new] = files->stored.emplace(tensor.info.name, tensor);
    if (!is_new) {
      refuse(tensor.info.name, " is in both ", earlier->second.file.string(), " and ", tensor.file.string(),
             "; download or copy the model again");
    }
    files->tensors.push_back(tensor.info);
  }
  files_ = std::move(files);
}

ModelWeights::~ModelWeights() = default;

const std::vector<TensorInfo>& ModelWeights::tensors() const { return files_->tensors; }

std::string ModelWeights::dtype() const {
  std::vector<const StoredTensor*> all;
  all.reserve(files_->stored.size());
  for (const auto& [name, tensor] : files_->stored) all.push_back(&tensor);
  return commonest_dtype(all, files_->directory);
}

bool ModelWeights::has(const std::string& name) const { return files_->stored.contains(name); }

const StoredTensor& ModelWeights::stored(const std::string& name) const {
  if (!has(name)) refuse("model: the weights in ", files_->directory.string(), " lack ", name);
  return files_->stored.at(name);
}

void ModelWeights::read(const std::string& name, const Box& box, float* out) const {
  const StoredTensor& tensor = stored(name);
  if (tensor.info.shape.empty() || find_float_type(tensor.code) == nullptr) refuse_to_read(tensor);
  read(name, tensor.info.whole().columns, box, out);
}

void ModelWeights::read(const std::string& name, int64_t columns, const Box& box, float* out) const {
  const StoredTensor& tensor = stored(name);
  const std::vector<int64_t>& shape = tensor.info.shape;
  const FloatType* type = find_float_type(tensor.code);
  if (type == nullptr) refuse_to_read(tensor);
  if (box.size() == 0) return;
  if (columns == 0 || intersect(box, {0, bytes_of(shape, 1) / columns, 0, columns}) != box) {
    refuse("model: ", name, " in ", tensor.file.string(), " has shape [", join(shape), "], smaller than expected");
  }

  const File file(tensor.file, File::Mode::read);
  const StoredMatrix matrix{tensor.begin, columns, type->bytes};
  const int64_t piece_rows = std::clamp<int64_t>(piece_values / box.columns, 1, box.rows);
  std::vector<std::byte> bytes(piece_rows * box.columns * type->bytes);
  for (int64_t done = 0; done < box.rows; done += piece_rows) {
    const Box piece{box.row + done, std::min(piece_rows, box.rows - done), box.column, box.columns};
    read_box(file, matrix, piece, bytes.data(), box.columns);
    type->widen(bytes.data(), piece.size(), out + done * box.columns);
  }
}

}  // namespace longhaul::io
