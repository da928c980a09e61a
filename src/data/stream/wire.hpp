#pragma once

#include <string>
#include <string_view>

#include "longhaul/data/stream.hpp"

// A batch as bytes, for the ranks of one job. They are never stored.
namespace longhaul::data::stream {

std::string to_bytes(const StreamBatch& batch);
StreamBatch from_bytes(std::string_view bytes);

}  // namespace longhaul::data::stream
