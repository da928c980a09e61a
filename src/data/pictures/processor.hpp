#pragma once

#include <array>
#include <filesystem>
#include <optional>
#include <vector>

#include "longhaul/arch/picture_format.hpp"
#include "longhaul/config/run_config.hpp"
#include "longhaul/plan/picture.hpp"

#include "base/json.hpp"
#include "data/pictures/resize.hpp"

namespace longhaul::data::pictures {

// What becomes of a picture of some size.
struct Tiling {
  struct Resize {
    Size size;
    Filter filter = Filter::bicubic;
  };

  std::vector<Resize> resizes;  // one after another; the last size is a whole number of tiles
  Size tile;
  int64_t across = 1, down = 1;

  bool has_overview() const { return across * down > 1; }  // all of the picture in one more tile
  int64_t tiles() const { return across * down + (has_overview() ? 1 : 0); }
};

// The settings in a model's processor_config.json or preprocessor_config.json; empty if it has none.
Json read_processor_settings(const std::filesystem::path& model_directory);

// transformers' image processor of Qwen2-VL, for whole pictures, or that of Idefics3, for squares.
class Processor {
 public:
  // Refuses, by name, settings that are missing, not implemented, or at odds with the model.
  Processor(const PictureFormat& format, const std::filesystem::path& model_directory, const RunConfig& config);

  Tiling plan(Size upright) const;  // throws BadPicture
  Patches cut(Image image, const Tiling& tiling) const;

  bool normalizes_as(const Processor& other) const { return scale_ == other.scale_ && shift_ == other.shift_; }

 private:
  Size whole_size(Size size) const;
  void plan_squares(Size size, Tiling& tiling) const;
  void append_tile(const Image& image, int64_t left, int64_t top, Size tile, std::vector<uint8_t>& levels) const;

  PictureFormat format_;
  std::optional<int64_t> max_pixels_;
  Filter filter_ = Filter::bicubic;
  bool resizes_ = true, splits_ = true;
  int64_t least_pixels_ = 0, most_pixels_ = 0;  // of a whole picture
  int64_t longest_side_ = 0;                    // before it is cut into squares
  std::array<float, 3> scale_{}, shift_{};
};

}  // namespace longhaul::data::pictures
