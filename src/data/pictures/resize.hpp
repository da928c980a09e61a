#pragma once

#include "data/pictures/image.hpp"

namespace longhaul::data::pictures {

// By Pillow's numbers, which processors' files use.
enum class Filter { lanczos = 1, bilinear = 2, bicubic = 3 };

// As Pillow: first across and then down, each rounded to levels. In shrinking, the filter widens to cover all pixels.
Image resize(Image image, Size size, Filter filter);

}  // namespace longhaul::data::pictures
