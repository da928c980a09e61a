#pragma once

#include <functional>

#include "longhaul/nn/param.hpp"

namespace longhaul::nn {

using ReadPart = std::function<void(const Part&, float* out)>;  // its box

// A unit's weights, for computing with outside a ParamStore. None of its parts may be split or padded.
// Packed parameters are left undefined.
Params read_params(const UnitSpec& unit, const ReadPart& read, at::Device place, at::ScalarType type);

}  // namespace longhaul::nn
