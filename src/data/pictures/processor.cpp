#include "data/pictures/processor.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "longhaul/base/arithmetic.hpp"

namespace longhaul::data::pictures {
namespace {

using Cut = PictureFormat::Cut;
using Channels = std::array<double, 3>;

// What transformers' classes take where a file is silent.
constexpr Channels kClipMean{0.48145466, 0.4578275, 0.40821073}, kClipDeviation{0.26862954, 0.26130258, 0.27577711};
constexpr Channels kHalves{0.5, 0.5, 0.5};
constexpr int64_t kUsualLeastPixels = 56 * 56, kUsualMostPixels = 28 * 28 * 1280, kUsualTileSide = 364;
constexpr int64_t kUsualPatch = 14, kUsualMerge = 2;
constexpr int64_t kMostAspectRatio = 200, kLongestSideOfSquares = 4096;

class Settings {
 public:
  explicit Settings(const std::filesystem::path& directory)
      : where_("the image processor in " + directory.string()), json_(read_processor_settings(directory)) {
    if (!json_.empty()) return;
    refuse("pictures need the model's preprocessor_config.json, which ", directory.string(),
           " lacks; run longhaul fetch again, or copy the file there");
  }

  template <class... Parts>
  [[noreturn]] void reject(const Parts&... parts) const {
    refuse(where_, ": ", parts...);
  }

  // `path` is a JSON pointer without its first slash.
  template <class Value>
  Value get(const std::string& path, Value usual) const {
    try {
      const Json::json_pointer pointer('/' + path);
      return json_.contains(pointer) && !json_.at(pointer).is_null() ? json_.at(pointer).get<Value>() : usual;
    } catch (const Json::exception&) {
      reject(path, " is of the wrong type");
    }
  }

  int64_t size(const std::string& path, int64_t usual) const {
    const int64_t value = get(path, usual);
    if (value < 1 || value > INT32_MAX) reject(path, " cannot be ", value);
    return value;
  }

  void require(const std::string& path, int64_t usual, int64_t of_model) const {
    if (const int64_t value = size(path, usual); value != of_model) {
      reject(path, " is ", value, ", but the tower in config.json takes ", of_model);
    }
  }

  Channels channels(const std::string& name, const Channels& usual) const {
    if (!json_.value(name, Json()).is_number()) return get(name, usual);
    const double all = get(name, 0.0);
    return {all, all, all};
  }

 private:
  std::string where_;
  Json json_;
};

double real(int64_t value) { return static_cast<double>(value); }
int64_t whole(double value) { return static_cast<int64_t>(value); }

// ms-swift's arithmetic.
Size shrunk_to(Size size, int64_t pixels) {
  const double ratio = real(size.width) / real(size.height), height = std::sqrt(real(pixels) / ratio);
  return {.width = std::max<int64_t>(1, whole(height * ratio)), .height = std::max<int64_t>(1, whole(height))};
}

// The longer side becomes `longest`. The other keeps the ratio, and is rounded down and then up to a multiple.
Size with_longest_side(Size size, int64_t longest, int64_t multiple) {
  const double ratio = real(size.width) / real(size.height);
  const auto rounded = [&](double side) { return std::max<int64_t>(1, round_up(whole(side), multiple)); };
  if (size.width >= size.height) return {.width = longest, .height = rounded(real(longest) / ratio)};
  return {.width = rounded(real(longest) * ratio), .height = longest};
}

}  // namespace

Json read_processor_settings(const std::filesystem::path& model_directory) {
  Json nested = read_json_if_present(model_directory / "processor_config.json").value("image_processor", Json());
  if (!nested.is_object()) nested = read_json_if_present(model_directory / "preprocessor_config.json");
  return nested;
}

Processor::Processor(const PictureFormat& format, const std::filesystem::path& model_directory, const RunConfig& config)
    : format_(format), max_pixels_(config.max_pixels) {
  const Settings settings(model_directory);
  const bool is_whole = format.cut == Cut::whole;
  filter_ =
      static_cast<Filter>(settings.get("resample", static_cast<int>(is_whole ? Filter::bicubic : Filter::lanczos)));
  if (filter_ != Filter::lanczos && filter_ != Filter::bilinear && filter_ != Filter::bicubic) {
    settings.reject("resample must be 1, 2 or 3, for Lanczos, bilinear or bicubic");
  }
  resizes_ = settings.get("do_resize", true);
  if (is_whole) {
    settings.require("patch_size", kUsualPatch, format.patch);
    settings.require("merge_size", kUsualMerge, format.merge);
    least_pixels_ = settings.size("min_pixels", settings.get("size/shortest_edge", kUsualLeastPixels));
    most_pixels_ = settings.size("max_pixels", settings.get("size/longest_edge", kUsualMostPixels));
  } else {
    settings.require("max_image_size/longest_edge", kUsualTileSide, format.tile_side);
    if (settings.get("size/height", 0) != 0) settings.reject("size must give longest_edge, not a height and a width");
    longest_side_ = settings.size("size/longest_edge", 4 * kUsualTileSide);
    splits_ = config.do_image_splitting.value_or(settings.get("do_image_splitting", true));
  }

  const double factor = settings.get("do_rescale", true) ? settings.get("rescale_factor", 1.0 / UINT8_MAX) : 1;
  Channels mean{}, deviation{1, 1, 1};
  if (settings.get("do_normalize", true)) {
    mean = settings.channels("image_mean", is_whole ? kClipMean : kHalves);
    deviation = settings.channels("image_std", is_whole ? kClipDeviation : kHalves);
  }
  for (size_t channel = 0; channel < mean.size(); ++channel) {
    if (deviation[channel] == 0) settings.reject("image_std cannot be 0");
    scale_[channel] = static_cast<float>(factor / deviation[channel]);
    shift_[channel] = static_cast<float>(-mean[channel] / deviation[channel]);
  }
}

Size Processor::whole_size(Size size) const {
  const int64_t block = int64_t{format_.patch} * format_.merge;
  const auto reject = [&](const std::string& why) {
    throw BadPicture("the model's processor rejects a picture", str("it has ", size.width, " x ", size.height, why));
  };
  if (!resizes_) {
    if (size.width % block + size.height % block > 0) reject(str(", and without do_resize needs multiples of ", block));
    return size;
  }
  if (std::max(size.width, size.height) > kMostAspectRatio * std::min(size.width, size.height)) {
    reject(str(", and one side may be at most ", kMostAspectRatio, " times the other"));
  }
  const auto in_blocks = [&](const auto& blocks_of) {
    return Size{.width = whole(blocks_of(real(size.width))) * block,
                .height = whole(blocks_of(real(size.height))) * block};
  };
  const Size nearest = in_blocks([&](double side) { return std::nearbyint(side / real(block)); });  // halves to even
  if (nearest.pixels() > most_pixels_) {
    const double shrinking = std::sqrt(real(size.pixels()) / real(most_pixels_));
    return in_blocks([&](double side) { return std::max(1.0, std::floor(side / shrinking / real(block))); });
  }
  if (nearest.pixels() >= least_pixels_) return nearest;
  const double growth = std::sqrt(real(least_pixels_) / real(size.pixels()));
  return in_blocks([&](double side) { return std::ceil(side * growth / real(block)); });
}

void Processor::plan_squares(Size size, Tiling& tiling) const {
  const int64_t side = format_.tile_side;
  tiling.tile = {.width = side, .height = side};
  if (resizes_) {
    size = with_longest_side(size, longest_side_, 2);
    if (std::max(size.width, size.height) > kLongestSideOfSquares) {
      size = with_longest_side(size, kLongestSideOfSquares, 1);
    }
    tiling.resizes.push_back({.size = size, .filter = filter_});
  }
  if (splits_) {
    size = with_longest_side(size, round_up(std::max(size.width, size.height), side), side);
    tiling.across = divide_up(size.width, side);
    tiling.down = divide_up(size.height, side);
  }
  tiling.resizes.push_back({.size = {.width = tiling.across * side, .height = tiling.down * side}, .filter = filter_});
}

Tiling Processor::plan(Size upright) const {
  Tiling tiling;
  if (max_pixels_ && upright.pixels() > *max_pixels_) {
    upright = shrunk_to(upright, *max_pixels_);
    tiling.resizes.push_back({.size = upright, .filter = Filter::bilinear});
  }
  if (format_.cut == Cut::squares) {
    plan_squares(upright, tiling);
  } else {
    tiling.tile = whole_size(upright);
    tiling.resizes.push_back({.size = tiling.tile, .filter = filter_});
  }
  return tiling;
}

void Processor::append_tile(const Image& image, int64_t left, int64_t top, Size tile,
                            std::vector<uint8_t>& levels) const {
  const int64_t patch = format_.patch, area = patch * patch, columns = tile.width / patch;
  const int64_t block = format_.cut == Cut::whole ? format_.merge : 1;  // patches a side that stay together
  const size_t first = levels.size();
  levels.resize(first + 3 * area * columns * (tile.height / patch));
  for (int64_t y = 0; y < tile.height / patch * patch; ++y) {
    const int64_t row = y / patch;
    const uint8_t* pixel = image.row(top + y) + 3 * left;
    for (int64_t column = 0; column < columns; ++column) {
      const int64_t index = (row / block * columns + column / block * block + row % block) * block + column % block;
      uint8_t* out = levels.data() + first + 3 * area * index + y % patch * patch;
      for (int64_t x = 0; x < patch; ++x) {
        for (int64_t channel = 0; channel < 3; ++channel) out[channel * area + x] = *pixel++;
      }
    }
  }
}

Patches Processor::cut(Image image, const Tiling& tiling) const {
  for (const Tiling::Resize& step : tiling.resizes) image = resize(std::move(image), step.size, step.filter);
  Patches patches{.scale = scale_, .shift = shift_};
  const Size tile = tiling.tile;
  patches.levels.reserve(3 * tiling.tiles() * tile.pixels());
  for (int64_t down = 0; down < tiling.down; ++down) {
    for (int64_t across = 0; across < tiling.across; ++across) {
      append_tile(image, across * tile.width, down * tile.height, tile, patches.levels);
    }
  }
  if (tiling.has_overview()) append_tile(resize(std::move(image), tile, filter_), 0, 0, tile, patches.levels);
  return patches;
}

}  // namespace longhaul::data::pictures
