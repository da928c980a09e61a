#pragma once

#include <string_view>

#include "longhaul/base/error.hpp"

namespace longhaul {

// `Version` is a number, or a JSON value that holds one.
template <class Version>
void refuse_newer_format(std::string_view what, const Version& version, int64_t newest,
                         std::string_view advice = "use the release that wrote it, or a later one") {
  if (version > newest)
    refuse(what, " has format version ", version, ", and this longhaul reads up to ", newest, "; ", advice);
}

}  // namespace longhaul
