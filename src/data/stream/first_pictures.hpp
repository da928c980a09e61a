#pragma once

#include <string>

#include "data/stream/corpus.hpp"

namespace longhaul::data::stream {

// A digest of the pictures that the files' first records name, up to some thousands; empty if they name none.
std::string survey_pictures(const Corpus& corpus);

}  // namespace longhaul::data::stream
