#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "longhaul/base/progress.hpp"
#include "longhaul/data/sample_maker.hpp"
#include "longhaul/data/sources.hpp"

#include "data/selection.hpp"

namespace longhaul::data {

// Gets a record with its file and line and the number of times that it is taken, and returns whether it wants more.
using AttemptSink = std::function<bool(Attempt&& attempt, const std::string& place, int64_t copies)>;

// Encodes the selected records on `threads` threads while another reads ahead. The sink runs on the caller's, in file
// order. Returns whether it still wants more. `progress` gets the bytes of the files.
bool encode_source(const DataSource& source, const Selection& selection, const SampleMaker& maker, int threads,
                   const AttemptSink& sink, log::Progress& progress);

}  // namespace longhaul::data
