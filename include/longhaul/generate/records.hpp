#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

#include "longhaul/cluster/communicator.hpp"
#include "longhaul/generate/replier.hpp"

namespace longhaul::generate {

// Replies to each record of the config's validation data, in a line of JSON each and in their order: to a new file, or
// else to standard output. Every rank reads the files and answers some of the records, `batch` at a time. All are
// checked before the weights are read. Collective; throws cluster::Agreed.
void answer_records(Replier& replier, int64_t batch, const std::optional<std::filesystem::path>& to,
                    const cluster::Communicator& ranks);

}  // namespace longhaul::generate
