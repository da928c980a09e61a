#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace longhaul::data::pictures {

std::string to_base64(std::string_view bytes);

// The text may have line breaks, and may lack its padding.
std::optional<std::string> from_base64(std::string_view text);

}  // namespace longhaul::data::pictures
