#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "longhaul/base/error.hpp"
#include "longhaul/rundir/allocations.hpp"

#include "base/format_version.hpp"
#include "base/json.hpp"

// What the small JSON files of a run directory share.
namespace longhaul::rundir {

constexpr int64_t record_format = 1;

inline void check_format(const std::filesystem::path& file, const Json& record) {
  refuse_newer_format(file.string(), record.at("format_version").get<int64_t>(), record_format);
}

// All that longhaul writes does, and other trainers' files of the same names do not.
inline bool bears_format_version(std::string_view text) {
  return text.find(R"("format_version")") != std::string_view::npos;
}

// A launch that trained and then ended so has saved its last step, or exported it.
inline bool ends_in_order(std::string_view state) { return state == "stopped" || state == "finished"; }

// Messages and paths need not be valid UTF-8.
inline std::string one_line(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

// The way back from or_null.
template <class Value>
Value known(const Json& record, const char* name) {
  return record.contains(name) && !record[name].is_null() ? record[name].get<Value>() : Value();
}

Json to_record(const Allocation& allocation);

}  // namespace longhaul::rundir
