#pragma once

#include "longhaul/data/tally.hpp"

#include "data/stream/corpus.hpp"

namespace longhaul::data::stream {

// What is dropped of the records that first fill the shuffle buffer. Faults that end a stream are left for it to meet.
Loss loss_of_first_records(const Corpus& corpus, Pulse& pulse, int threads);

}  // namespace longhaul::data::stream
