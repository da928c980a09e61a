#pragma once

#include "data/pictures/image.hpp"
#include "data/pictures/stored.hpp"

namespace longhaul::data::pictures {

// Upright and in RGB, as transformers' load_image gives it: alpha and colour profiles are ignored, and of an animation
// the first frame counts. Throws BadPicture.
Image decode(const Stored& stored);

}  // namespace longhaul::data::pictures
