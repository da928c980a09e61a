#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "config/keys.hpp"

// The kinds of value that a key can have. Optional members also take auto, none and null.
namespace longhaul::bind {

template <class Value>
using Member = Value RunConfig::*;

struct Range {
  double low = 0;
  bool low_excluded = false;
  std::optional<double> high;
  bool high_excluded = false;
};

Binding text(Member<std::string> member);
Binding text(Member<std::optional<std::string>> member);
Binding choice(Member<std::string> member, const std::vector<std::string>& words);
Binding list(Member<std::vector<std::string>> member);
Binding object(Member<std::string> member);
Binding boolean(Member<bool> member);
Binding boolean(Member<std::optional<bool>> member);
Binding whole(Member<int64_t> member, int64_t low, int64_t high = INT32_MAX);
Binding whole(Member<std::optional<int64_t>> member, int64_t low, int64_t high = INT32_MAX);
Binding real(Member<double> member, const Range& range);
Binding real(Member<std::optional<double>> member, const Range& range);
Binding bytes(Member<int64_t> member);
Binding bytes(Member<std::optional<int64_t>> member);

std::optional<bool> parse_boolean(const std::string& text);
std::optional<double> parse_real(const std::string& text);

}  // namespace longhaul::bind
