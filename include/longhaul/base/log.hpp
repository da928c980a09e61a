#pragma once

#include <string_view>

#include "longhaul/base/text.hpp"

// Summaries and warnings, on standard error. Every rank but the first is muted, so collective code can log freely.
namespace longhaul::log {

void mute(bool muted);
void line(std::string_view text);

template <class... Parts>
void info(const Parts&... parts) {
  line(longhaul::str(parts...));
}

template <class... Parts>
void warn(const Parts&... parts) {
  line(longhaul::str("warning: ", parts...));
}

}  // namespace longhaul::log
