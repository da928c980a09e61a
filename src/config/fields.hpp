#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/json.hpp"

namespace longhaul {

// Typed reads of a JSON object, with refusals that name the object and the field. Null counts as absent, and a field
// without a fallback is required. It remembers which fields were asked for.
class Fields {
 public:
  Fields(const Json& object, std::string where) : object_(object), where_(std::move(where)) {}

  const std::string& where() const { return where_; }
  bool has(const std::string& name) const;
  bool is_null(const std::string& name) const { return object_.contains(name) && object_[name].is_null(); }
  const Json& raw(const std::string& name) const { return object_[name]; }

  int64_t whole(const std::string& name, int64_t low, std::optional<int64_t> fallback = {}) const;
  std::vector<int64_t> wholes(const std::string& name, int64_t low) const;  // not empty
  double positive(const std::string& name, std::optional<double> fallback = {}) const;
  bool flag(const std::string& name, bool fallback) const;
  std::string word(const std::string& name, const std::optional<std::string>& fallback = {}) const;

  void pass_over(const std::string& name) const { read_.insert(name); }  // another field takes its place
  std::vector<JsonMember> unread() const;                                // of those that it has
  void allow_only(const std::vector<std::string>& names) const;
  [[noreturn]] void reject(const std::string& name, const std::string& because) const;

 private:
  const Json& object_;
  std::string where_;
  mutable std::set<std::string> read_;
};

}  // namespace longhaul
