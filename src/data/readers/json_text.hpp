#pragma once

#include <string>
#include <string_view>

// Writing JSON by hand: bytes that are not UTF-8 must pass, for the record's parser to report with their line.
namespace longhaul::data {

constexpr int kMaxNesting = 200;  // of a record: copying and printing JSON recurse

void append_json_string(std::string& out, std::string_view text);

// Begins a member of the object that `out` has opened: any comma, the name and the colon.
void append_json_name(std::string& out, std::string_view name);

}  // namespace longhaul::data
